//===- Team.cpp - The calling thread's OpenMP team ------------------------===//

#include "lib/Runtime/Cpu/Team.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <mutex>
#include <pthread.h>
#include <sched.h>
#include <thread>
#include <vector>

// Clang's OpenMP pragmas and its omp.h are for libomp, so this is libgomp's own
// interface: what GCC emits for `#pragma omp parallel`.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads,
                   unsigned flags);
int omp_get_num_procs();
int omp_get_num_threads();
int omp_get_thread_num();
void omp_set_dynamic(int isDynamic);
void omp_set_num_threads(int threads);
}
// NOLINTEND(readability-identifier-naming)

namespace suffuse::runtime {

// libgomp counts the affinity mask, as it was before OMP_PROC_BIND narrowed it.
int64_t countUsableCores() { return omp_get_num_procs(); }

void takeShareOfCores(int64_t share, int64_t shares, int64_t threads) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0 ||
      CPU_COUNT(&cores) != shares * threads)
    return;
  int64_t seen = 0;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &cores) && seen++ / threads != share)
      CPU_CLR(core, &cores);
  // A refusal costs only speed.
  sched_setaffinity(0, sizeof cores, &cores);
}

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

void setTeamSize(int64_t threads) {
  // oneDNN divides its work beforehand, for exactly this many threads.
  omp_set_dynamic(0);
  omp_set_num_threads(static_cast<int>(threads));
}

int64_t findSmallestStack() {
  std::mutex mutex;
  int64_t smallest = INT64_MAX;
  runOnTeam([&](int64_t, int64_t) {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
      return;
    size_t bytes = 0;
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
    std::scoped_lock lock(mutex);
    smallest = std::min<int64_t>(smallest, bytes);
  });
  return smallest;
}

void runOnTeam(TeamFunction *function, const void *context) {
  struct Job {
    TeamFunction *function;
    const void *context;
  } job{function, context};
  // Always the whole team: libgomp ends the threads that a region leaves out.
  GOMP_parallel(
      [](void *data) {
        const Job &job = *static_cast<Job *>(data);
        job.function(job.context, omp_get_thread_num(), omp_get_num_threads());
      },
      &job, /*threads=*/0, /*flags=*/0);
}

} // namespace suffuse::runtime
