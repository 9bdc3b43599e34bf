//===- Limits.h - What every supported architecture allows ----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_LIMITS_H
#define SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_LIMITS_H

#include "test/cuda-stand-in/Ptx/Program.h"

namespace suffuse::standin {

constexpr uint32_t maxThreadsPerBlock = 1024;
constexpr Dim3 maxBlockSize = {1024, 1024, 64};
constexpr Dim3 maxGridSize = {INT32_MAX, 65535, 65535};
/// A kernel has to opt in to more.
constexpr uint32_t defaultSharedBytes = 48 * 1024;
constexpr uint32_t maxArgumentBytes = 32764;
constexpr uint32_t maxPitch = INT32_MAX;

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_LIMITS_H
