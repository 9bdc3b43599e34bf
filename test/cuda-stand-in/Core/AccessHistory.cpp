//===- AccessHistory.cpp - Finds unordered uses of a buffer ---------------===//

#include "test/cuda-stand-in/Core/AccessHistory.h"
#include "test/cuda-stand-in/Core/Fault.h"

namespace suffuse::standin {

AccessHistory::Uses::iterator
AccessHistory::findFirstEndingAfter(Uses &uses, uint64_t address) {
  auto use = uses.upper_bound(address);
  if (use != uses.begin() && std::prev(use)->second.end > address)
    --use;
  return use;
}

void AccessHistory::splitAt(Uses &uses, uint64_t address) {
  auto use = findFirstEndingAfter(uses, address);
  if (use == uses.end() || use->first >= address)
    return;
  uses.emplace(address, use->second);
  use->second.end = address;
}

void AccessHistory::record(const Operation &operation, Range range,
                           Access access) {
  if (range.size() == 0)
    return;
  auto checkOrder = [&](size_t queue, Uses &uses, const char *verb) {
    for (auto use = findFirstEndingAfter(uses, range.begin);
         use != uses.end() && use->first < range.end; ++use)
      if (!operation.follows(queue, use->second.tick))
        fail(CUDA_ERROR_ILLEGAL_STATE,
             "{} [{:#x}, {:#x}), which {} {} on another stream, with no event "
             "or synchronisation between them",
             access == Access::Read ? "reads" : "writes",
             std::max(range.begin, use->first),
             std::min(range.end, use->second.end), *use->second.name, verb);
  };
  for (auto &[queue, other] : queues) {
    if (queue == operation.queue || operation.follows(queue, other.lastTick))
      continue;
    checkOrder(queue, other.writes, "writes");
    if (access == Access::Write)
      checkOrder(queue, other.reads, "reads");
  }

  QueueUses &own = queues[operation.queue];
  if (own.lastTick != operation.tick) {
    own.lastTick = operation.tick;
    own.lastName = std::make_shared<std::string>(operation.work->name);
  }
  Uses &uses = access == Access::Read ? own.reads : own.writes;
  splitAt(uses, range.begin);
  splitAt(uses, range.end);
  uses.erase(uses.lower_bound(range.begin), uses.lower_bound(range.end));
  uses.emplace(range.begin, Use{range.end, operation.tick, own.lastName});
}

} // namespace suffuse::standin
