//===- Scheduler.cpp - Runs queued work once its turn has come ------------===//

#include "test/cuda-stand-in/Core/Scheduler.h"
#include "test/cuda-stand-in/Core/Fault.h"

#include <fmt/ranges.h>

#include <cfenv>

namespace suffuse::standin {
namespace {

/// Bounds the memory that a host takes by never waiting.
constexpr uint64_t maxBacklog = 4096;

/// Devices do not inherit the calling thread's rounding or flush-to-zero mode.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};

} // namespace

size_t Scheduler::openQueue() {
  // Reuse keeps clocks short. It adds no order once the host has seen it all.
  for (size_t index = 0; index < queues.size(); ++index) {
    Queue &queue = queues[index];
    if (!queue.open && seenByHost[index] == queue.lastTick) {
      queue.open = true;
      return index;
    }
  }
  queues.emplace_back();
  return queues.size() - 1;
}

void Scheduler::push(size_t queue, Clock &clock,
                     std::shared_ptr<const Work> work) {
  clock.join(seenByHost);
  clock.raise(queue, queues[queue].lastTick);
  uint64_t tick = ++queues[queue].lastTick;
  queues[queue].operations.push_back(std::make_unique<Operation>(
      Operation{std::move(work), queue, tick, clock, ++pushedCount}));
  clock.raise(queue, tick);
  if (pushedCount - finishedCount > maxBacklog)
    runReadyWork();
}

Operation *Scheduler::findReadyOperation() {
  Operation *oldest = nullptr;
  for (Queue &queue : queues) {
    if (queue.operations.empty())
      continue;
    Operation &next = *queue.operations.front();
    if ((!oldest || next.sequence < oldest->sequence) && next.awaited.empty() &&
        finished.covers(next.after))
      oldest = &next;
  }
  return oldest;
}

void Scheduler::runReadyWork() {
  DefaultFloatEnvironment environment;
  while (Operation *operation = findReadyOperation()) {
    if (operation->started) {
      finished.raise(operation->queue, operation->tick);
      ++finishedCount;
      queues[operation->queue].operations.pop_front();
      continue;
    }
    operation->started = true;
    const Work &work = *operation->work;
    try {
      work.run(*operation);
    } catch (const Fault &fault) {
      throw fault.within(
          fmt::format("{} on device {}", work.name, work.device));
    }
  }
}

std::string Scheduler::describeBlockedWork() const {
  std::vector<std::string> awaited;
  for (const Queue &queue : queues)
    if (!queue.operations.empty())
      std::ranges::copy(queue.operations.front()->awaited,
                        std::back_inserter(awaited));
  return fmt::format("{}", fmt::join(awaited, "; "));
}

} // namespace suffuse::standin
