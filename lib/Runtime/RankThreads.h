//===- RankThreads.h - One lasting thread for each rank -------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_RANKTHREADS_H
#define SUFFUSE_LIB_RUNTIME_RANKTHREADS_H

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace suffuse::runtime {

/// The threads outlive a call because an OpenMP team and a GPU context each
/// belong to a thread, and are costly to make.
class RankThreads {
public:
  using Job = std::function<void(int64_t rank, std::stop_token stop)>;

  explicit RankThreads(int64_t rankCount);

  /// Runs `job` on every rank, and meanwhile calls `watch` now and then on this
  /// thread. The first exception from either asks all ranks to stop, and is
  /// thrown once they have.
  void run(const Job &job, const std::function<void()> &watch = {});

private:
  void serve(int64_t rank, const std::stop_token &retire);
  void stopWithCurrentException();

  std::mutex mutex;
  std::condition_variable_any jobPosted;
  std::condition_variable jobDone;
  const Job *currentJob = nullptr;
  int64_t jobCount = 0, busyCount = 0;
  std::stop_source stop;
  std::exception_ptr firstFailure;
  /// Last, so that they end before anything that they use.
  std::vector<std::jthread> threads;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_RANKTHREADS_H
