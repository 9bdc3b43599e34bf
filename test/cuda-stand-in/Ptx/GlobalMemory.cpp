//===- GlobalMemory.cpp - Device memory as one launch sees it -------------===//

#include "test/cuda-stand-in/Ptx/GlobalMemory.h"

namespace suffuse::standin {

void GlobalMemory::findPage(uint64_t address, uint32_t size) {
  recentNumber = address / pageBytes;
  recent = &pages[recentNumber];
  if (recent->allocation && recent->allocation->contains(address, size))
    return;
  recent->allocation = &memory.locate(operation.work->device, address, size);
  recent->tracker.reset(pageBytes);
}

void GlobalMemory::recordAccesses(KernelCounters &counters) {
  for (Access access : {Access::Read, Access::Write}) {
    Range run;
    Allocation *owner = nullptr;
    auto flush = [&] {
      (access == Access::Read ? counters.loads : counters.stores)
          .distinctBytes += run.size();
      if (owner)
        owner->getHistory().record(operation, run, access);
    };
    for (const auto &[number, page] : pages) {
      uint64_t address = number * pageBytes;
      for (const RaceTracker::Cell &cell : page.tracker.getCells()) {
        uint64_t end = address + page.tracker.getCellBytes();
        if (access == Access::Read ? cell.reader : cell.writer) {
          if (address != run.end) {
            flush();
            run.begin = address;
            owner = page.allocation;
          }
          run.end = end;
        }
        address = end;
      }
    }
    flush();
  }
}

} // namespace suffuse::standin
