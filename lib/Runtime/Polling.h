//===- Polling.h - Deadlines for what has no way to wait with one ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_POLLING_H
#define SUFFUSE_LIB_RUNTIME_POLLING_H

#include "lib/Runtime/Communicator.h"
#include "suffuse/Job.h"

#include <algorithm>
#include <future>
#include <thread>

namespace suffuse::runtime {

using Clock = std::chrono::steady_clock;

/// Asks `isDone` until it agrees. Returns false if `limit` came first.
bool pollUntil(const auto &isDone, const WaitLimit &limit, bool maySpin) {
  using std::chrono::microseconds;
  const Seconds spinTime = microseconds(maySpin ? 20'000 : 50);
  const Seconds longestSleep = microseconds(maySpin ? 50 : 1000);
  Clock::time_point begin = Clock::now();
  while (!isDone()) {
    Seconds waited = Clock::now() - begin;
    if (waited > limit.timeout || limit.stop.stop_requested())
      return isDone();
    if (waited < spinTime)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min(waited / 8, longestSleep));
  }
  return true;
}

/// Whether `future` became ready in time. Any timeout will do, even infinity.
template <typename Value>
bool becomesReady(const std::future<Value> &future, Seconds timeout) {
  return future.wait_for(std::min<Seconds>(timeout, std::chrono::years(10))) ==
         std::future_status::ready;
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_POLLING_H
