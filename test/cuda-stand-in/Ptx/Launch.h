//===- Launch.h - Runs a kernel over a grid -------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_LAUNCH_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_LAUNCH_H

#include "test/cuda-stand-in/Ptx/Warp.h"

namespace suffuse::standin {

struct Launch {
  Dim3 gridSize, blockSize;
  uint32_t dynamicSharedBytes = 0;
  std::vector<Bytes> arguments;
};

/// Runs the blocks one after the other. A fault names its line and thread.
void runKernel(const Kernel &kernel, const Launch &launch, Memory &memory,
               const Operation &operation, KernelCounters &counters);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_LAUNCH_H
