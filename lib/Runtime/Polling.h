//===- Polling.h - Deadlines for what has no way to wait with one ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_POLLING_H
#define SUFFUSE_LIB_RUNTIME_POLLING_H

#include "suffuse/Job.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <stop_token>
#include <thread>

namespace suffuse::runtime {

using Clock = std::chrono::steady_clock;

/// What ends a wait that no peer ends.
struct WaitLimit {
  Seconds timeout{INFINITY};
  /// Set once another rank has failed or the call is cancelled.
  std::stop_token stop;
};

/// A wait spins for a while, and then sleeps between polls.
struct Pace {
  Seconds spinTime, longestSleep;

  /// `maySpin` says that every thread has a core to itself.
  static constexpr Pace of(bool maySpin) {
    return maySpin ? Pace{Seconds(20e-3), Seconds(50e-6)}
                   : Pace{Seconds(50e-6), Seconds(1e-3)};
  }
};

/// Asks `isDone` until it agrees. Returns false if `limit` came first.
bool pollUntil(const auto &isDone, const WaitLimit &limit,
               Pace pace = Pace::of(/*maySpin=*/false)) {
  Clock::time_point begin = Clock::now();
  while (!isDone()) {
    Seconds waited = Clock::now() - begin;
    if (waited > limit.timeout || limit.stop.stop_requested())
      return isDone();
    if (waited < pace.spinTime)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min(waited / 8, pace.longestSleep));
  }
  return true;
}

/// Keeps a deadline within the range of the clock.
inline Clock::duration toClock(Seconds timeout) {
  return std::chrono::duration_cast<Clock::duration>(
      std::min<Seconds>(timeout, std::chrono::years(10)));
}

/// Whether `future` became ready in time. Any timeout will do, even infinity.
template <typename Value>
bool becomesReady(const std::future<Value> &future, Seconds timeout) {
  return future.wait_for(toClock(timeout)) == std::future_status::ready;
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_POLLING_H
