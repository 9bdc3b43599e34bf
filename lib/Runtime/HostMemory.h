//===- HostMemory.h - Aligned memory, on huge pages where it is large -----===//

#ifndef SUFFUSE_LIB_RUNTIME_HOSTMEMORY_H
#define SUFFUSE_LIB_RUNTIME_HOSTMEMORY_H

#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// Aligned to a cache line, and not initialised.
Allocation allocateHostMemory(int64_t bytes);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_HOSTMEMORY_H
