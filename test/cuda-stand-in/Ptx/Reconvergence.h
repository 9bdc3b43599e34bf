//===- Reconvergence.h - The order in which diverged lanes run ------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_RECONVERGENCE_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_RECONVERGENCE_H

#include "test/cuda-stand-in/Ptx/Program.h"

namespace suffuse::standin {

/// Ranks instructions so that both sides of a branch precede their join,
/// wherever the text puts them. Running the lowest rank first then reconverges
/// a warp where hardware would, which the sector counts depend on.
void rankInstructions(std::vector<Instruction> &instructions);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_RECONVERGENCE_H
