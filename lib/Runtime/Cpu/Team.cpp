//===- Team.cpp - The calling thread's OpenMP team ------------------------===//

#include "lib/Runtime/Cpu/Team.h"

#include "lib/Runtime/Polling.h"
#include "lib/Support/Fail.h"

#include <algorithm>
#include <mutex>
#include <pthread.h>
#include <thread>
#include <utility>
#include <vector>

// Clang's OpenMP pragmas and its omp.h are for libomp, so this is libgomp's own
// interface: the two halves of `#pragma omp parallel`.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel_start(void (*body)(void *), void *data, unsigned threads);
void GOMP_parallel_end();
int omp_get_num_threads();
int omp_get_thread_num();
void omp_set_dynamic(int isDynamic);
void omp_set_num_threads(int threads);
}
// NOLINTEND(readability-identifier-naming)

namespace suffuse::runtime {

void checkRoomForThreads(int64_t count) {
  std::mutex gate;
  std::vector<std::jthread> threads;
  std::scoped_lock closed(gate);
  try {
    while (std::ssize(threads) < count)
      threads.emplace_back([&] { std::scoped_lock passing(gate); });
  } catch (const std::system_error &error) {
    fail("cannot start {} threads, but only {}: {}; ask for fewer, or raise "
         "ulimit -u and -v",
         count, threads.size(), error.what());
  }
}

/// Spins for longer than most gaps between launches, and then sleeps.
static void awaitValue(const std::atomic<uint32_t> &counter, uint32_t wanted) {
  constexpr Seconds spinTime(1e-3);
  if (pollUntil([&] { return counter == wanted; }, {spinTime}, {spinTime}))
    return;
  for (uint32_t seen; (seen = counter) != wanted;)
    counter.wait(seen);
}

Team::Team(int64_t wanted) {
  omp_set_dynamic(0);
  GOMP_parallel_start([](void *) {}, nullptr, wanted);
  size = omp_get_num_threads();
  GOMP_parallel_end();
  // oneDNN divides its work beforehand, and would leave a part undone if a
  // region had fewer threads than this.
  omp_set_num_threads(static_cast<int>(size));
}

void Team::post(Job next) {
  job = next;
  busy = size - 1;
  ++posted;
  posted.notify_all();
}

void Team::serve(int64_t member) {
  for (uint32_t next = 1;; ++next) {
    awaitValue(posted, next);
    if (!job.function)
      return;
    job.function(job.context, member);
    if (--busy == 0)
      busy.notify_one();
  }
}

void Team::run(Job next) {
  if (size == 1)
    return next.function(next.context, 0);
  if (!std::exchange(isInRegion, true)) {
    posted = 0;
    GOMP_parallel_start(
        [](void *team) {
          static_cast<Team *>(team)->serve(omp_get_thread_num());
        },
        this, size);
  }
  post(next);
  next.function(next.context, 0);
  awaitValue(busy, 0);
}

void Team::yieldToOpenMp() {
  if (!std::exchange(isInRegion, false))
    return;
  post({});
  GOMP_parallel_end();
}

int64_t Team::findSmallestStack() {
  std::vector<int64_t> stacks(size, INT64_MAX);
  run([&](int64_t member) {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
      return;
    size_t bytes = 0;
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
    stacks[member] = static_cast<int64_t>(bytes);
  });
  return std::ranges::min(stacks);
}

} // namespace suffuse::runtime
