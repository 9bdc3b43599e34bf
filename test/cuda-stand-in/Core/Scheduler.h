//===- Scheduler.h - Runs queued work once its turn has come --------------===//
//
// Work runs as late as it can, when the host waits or asks, so a program that
// forgets to wait does not see results. One vector clock says both when an
// operation may start and which accesses it is ordered after.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_SCHEDULER_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_SCHEDULER_H

#include "test/cuda-stand-in/Core/Operation.h"

#include <deque>

namespace suffuse::standin {

class Scheduler {
public:
  size_t openQueue();
  /// What the queue holds still runs.
  void closeQueue(size_t queue) { queues[queue].open = false; }

  /// Appends work that follows `clock`, and moves `clock` past it.
  void push(size_t queue, Clock &clock, std::shared_ptr<const Work> work);
  /// Runs operations, oldest first, until all that remain wait for a peer.
  void runReadyWork();

  bool hasFinished(const Clock &clock) const { return finished.covers(clock); }
  uint64_t getFinishedCount() const { return finishedCount; }
  /// Notes that the host has seen all up to `clock` finish, which orders it
  /// before whatever any thread pushes from now on.
  void observe(const Clock &clock) { seenByHost.join(clock); }

  /// What blocked operations wait for, or nothing if there are none.
  std::string describeBlockedWork() const;

private:
  struct Queue {
    std::deque<std::unique_ptr<Operation>> operations;
    uint64_t lastTick = 0;
    bool open = true;
  };

  Operation *findReadyOperation();

  std::deque<Queue> queues;
  Clock finished, seenByHost;
  uint64_t pushedCount = 0;
  uint64_t finishedCount = 0;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_SCHEDULER_H
