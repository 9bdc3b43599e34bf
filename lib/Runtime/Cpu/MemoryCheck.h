//===- MemoryCheck.h - Refuses a program that cannot fit in memory --------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_MEMORYCHECK_H
#define SUFFUSE_LIB_RUNTIME_CPU_MEMORYCHECK_H

#include "lib/Bundle/Schema.h"

namespace suffuse::runtime {

/// Linux grants more than it has, and kills the process that then uses it. So
/// this throws, with the sizes, if `hostRanks` certainly need more than the
/// host has, or `ownRanks` more than this process's control group allows.
void checkHostMemory(const fb::BundleT &bundle,
                     std::span<const int64_t> hostRanks,
                     std::span<const int64_t> ownRanks);

/// What the host can still give, within the limit of this process's control
/// group.
int64_t findFreeHostBytes();

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_MEMORYCHECK_H
