//===- Operation.h - Work on a stream, and what precedes it ---------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_OPERATION_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_OPERATION_H

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace suffuse::standin {

/// A vector clock: for each queue, how many of its operations come before.
class Clock {
public:
  uint64_t operator[](size_t queue) const {
    return queue < ticks.size() ? ticks[queue] : 0;
  }

  void raise(size_t queue, uint64_t tick) {
    ticks.resize(std::max(ticks.size(), queue + 1));
    ticks[queue] = std::max(ticks[queue], tick);
  }

  void join(const Clock &other) {
    for (size_t queue = other.ticks.size(); queue-- > 0;)
      raise(queue, other.ticks[queue]);
  }

  bool covers(const Clock &other) const {
    for (size_t queue = 0; queue < other.ticks.size(); ++queue)
      if ((*this)[queue] < other.ticks[queue])
        return false;
    return true;
  }

private:
  std::vector<uint64_t> ticks;
};

struct Operation;

/// What a call puts on a stream. It owns its arguments, so that a graph can run
/// it any number of times.
struct Work {
  std::string name;
  int device = 0;
  std::function<void(Operation &)> run;
};

/// One execution of some work.
struct Operation {
  std::shared_ptr<const Work> work;
  size_t queue = 0;
  /// Its position in the queue, from 1.
  uint64_t tick = 0;
  /// All that must finish before it starts.
  Clock after;
  /// Its position among all operations, in the order of the host's calls.
  uint64_t sequence = 0;
  bool started = false;
  /// What it waits for from peers. It holds up its queue until there is none.
  std::vector<std::string> awaited;

  bool follows(size_t otherQueue, uint64_t otherTick) const {
    return after[otherQueue] >= otherTick;
  }
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_OPERATION_H
