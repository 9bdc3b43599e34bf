//===- Contraction.h - Matmuls and convolutions on a GPU ------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_CONTRACTION_H
#define SUFFUSE_LIB_EMIT_CUDA_CONTRACTION_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

/// Fills the entry block of the kernel's function, and sets its tasks.
/// `alignments` has the bytes that each of its buffers is aligned to.
void emitCudaContraction(plan::ContractionOp op, Block &body,
                         ArrayRef<int64_t> alignments);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_CONTRACTION_H
