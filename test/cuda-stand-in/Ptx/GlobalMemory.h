//===- GlobalMemory.h - Device memory as one launch sees it ---------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_GLOBALMEMORY_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_GLOBALMEMORY_H

#include "test/cuda-stand-in/Core/Counters.h"
#include "test/cuda-stand-in/Core/Memory.h"
#include "test/cuda-stand-in/Ptx/RaceTracker.h"

#include <map>

namespace suffuse::standin {

/// Checks each thread's accesses, and gathers them into the ranges that the
/// check between streams needs.
class GlobalMemory {
public:
  GlobalMemory(Memory &memory, const Operation &operation)
      : memory(memory), operation(operation) {}

  struct Page {
    Allocation *allocation = nullptr;
    RaceTracker tracker;
  };
  static constexpr uint64_t pageBytes = 4096;

  /// The page of an aligned access. Faults if that is out of bounds.
  Page &getPage(uint64_t address, uint32_t size) {
    if (!recent || address / pageBytes != recentNumber ||
        !recent->allocation->contains(address, size))
      findPage(address, size);
    return *recent;
  }

  /// Faults if another stream's work conflicts with what the launch did.
  void recordAccesses(KernelCounters &counters);

private:
  void findPage(uint64_t address, uint32_t size);

  Memory &memory;
  const Operation &operation;
  std::map<uint64_t, Page> pages;
  Page *recent = nullptr;
  uint64_t recentNumber = 0;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_GLOBALMEMORY_H
