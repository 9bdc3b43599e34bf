//===- Doorbell.h - Lets one thread sleep until others have news ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMM_DOORBELL_H
#define SUFFUSE_LIB_RUNTIME_COMM_DOORBELL_H

#include "lib/Runtime/Communicator.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace suffuse::runtime {

class Doorbell {
public:
  /// Call after changing what the waiter tests. That must be a sequentially
  /// consistent atomic: then either it sees the change or this sees it asleep.
  void ring() {
    if (!isAsleep)
      return;
    std::scoped_lock lock(mutex);
    wakeUp.notify_one();
  }

  /// Returns false if `limit` came first.
  bool waitUntil(auto isReady, const WaitLimit &limit, bool maySpin) {
    Seconds spinning = maySpin ? spinTime : Seconds();
    if (pollUntil(isReady, {spinning}, {spinning}))
      return true;

    Clock::time_point deadline = Clock::now() + toClock(limit.timeout);
    std::unique_lock lock(mutex);
    isAsleep = true;
    bool wasReady = wakeUp.wait_until(lock, limit.stop, deadline, isReady);
    isAsleep = false;
    return wasReady;
  }

private:
  /// A few times what falling asleep and being woken costs.
  static constexpr std::chrono::microseconds spinTime{200};

  std::atomic<bool> isAsleep = false;
  std::mutex mutex;
  std::condition_variable_any wakeUp;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMM_DOORBELL_H
