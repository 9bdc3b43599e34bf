//===- HostAccessTrap.h - Addresses that the host must not touch ----------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_HOSTACCESSTRAP_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_HOSTACCESSTRAP_H

#include "test/cuda-stand-in/Core/AccessHistory.h"

namespace suffuse::standin {

/// Reserves addresses where a host access prints a fault and then crashes as it
/// would have. There is one such region in a process.
Range reserveTrappedRegion(uint64_t size);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_HOSTACCESSTRAP_H
