//===- Limits.h - Limits that the compiler and the runtime share ----------===//

#ifndef SUFFUSE_LIB_SUPPORT_LIMITS_H
#define SUFFUSE_LIB_SUPPORT_LIMITS_H

#include <cstdint>

namespace suffuse {

/// The most dimensions that a tensor may have.
constexpr int64_t maxDimensions = 16;
/// The most steps that a call may take.
constexpr int64_t maxSteps = 1'000'000;
/// The stack of a thread that runs CPU kernels, which keep their tiles there.
constexpr int64_t kernelStackBytes = 1 << 20;

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_LIMITS_H
