//===- CacheHints.h - What a kernel tells the processor's caches ----------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CACHEHINTS_H
#define SUFFUSE_LIB_EMIT_CPU_CACHEHINTS_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

/// Whether `access` is a load or a store that passes through a buffer too large
/// for a core's own cache, with neighbouring lanes on neighbouring elements.
bool passesThroughMemory(Operation *access);

/// None of these changes a result.
struct CacheHints {
  CacheHints(plan::KernelOp kernel, int64_t lanes);

  /// Stores whose lines would leave the cache before anything reads them. They
  /// bypass it, and so need not be read first.
  SmallVector<Operation *> streamed;
  /// For a sweep, the loads whose next row it asks for. Otherwise memory would
  /// idle while later sweeps work from the cache.
  DenseMap<Operation *, SmallVector<Operation *>> prefetched;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CACHEHINTS_H
