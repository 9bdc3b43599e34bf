//===- RankThreads.cpp - One lasting thread for each rank -----------------===//

#include "lib/Runtime/RankThreads.h"

#include "lib/Support/Fail.h"

#include <utility>

namespace suffuse::runtime {

constexpr std::chrono::milliseconds watchPeriod{50};

RankThreads::RankThreads(int64_t rankCount) {
  for (int64_t rank = 0; rank < rankCount; ++rank) {
    try {
      threads.emplace_back(
          [this, rank](const std::stop_token &retire) { serve(rank, retire); });
    } catch (const std::system_error &error) {
      fail("cannot start a thread for rank {} of {}: {}", rank, rankCount,
           error.what());
    }
  }
}

void RankThreads::serve(int64_t rank, const std::stop_token &retire) {
  std::unique_lock lock(mutex);
  for (int64_t served = 0;
       jobPosted.wait(lock, retire, [&] { return jobCount > served; });
       ++served) {
    lock.unlock();
    try {
      (*currentJob)(rank, stop.get_token());
    } catch (...) {
      stopWithCurrentException();
    }
    lock.lock();
    if (--busyCount == 0)
      jobDone.notify_one();
  }
}

void RankThreads::stopWithCurrentException() {
  if (std::scoped_lock lock(mutex); !firstFailure)
    firstFailure = std::current_exception();
  stop.request_stop();
}

void RankThreads::run(const Job &job, const std::function<void()> &watch) {
  std::unique_lock lock(mutex);
  if (stop.stop_requested())
    stop = {};
  currentJob = &job;
  busyCount = std::ssize(threads);
  ++jobCount;
  jobPosted.notify_all();

  while (!jobDone.wait_for(lock, watchPeriod, [&] { return busyCount == 0; })) {
    if (!watch || firstFailure)
      continue;
    lock.unlock();
    try {
      watch();
    } catch (...) {
      stopWithCurrentException();
    }
    lock.lock();
  }
  if (firstFailure)
    std::rethrow_exception(std::exchange(firstFailure, nullptr));
}

} // namespace suffuse::runtime
