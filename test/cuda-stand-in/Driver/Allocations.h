//===- Allocations.h - The driver's allocations ---------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ALLOCATIONS_H
#define SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ALLOCATIONS_H

#include <cstddef>
#include <cstdint>

namespace suffuse::standin {

/// Host memory from cuMemAllocHost.
struct PinnedBuffer {
  size_t size = 0;
  /// How many copies have written to it, to tell those from the host's writes.
  uint64_t deviceWrites = 0;
};

/// Null for pageable memory. Faults if the bytes run past a pinned buffer.
PinnedBuffer *findPinnedBuffer(const uint8_t *bytes, size_t size);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ALLOCATIONS_H
