//===- Cores.cpp - Which cores the ranks run on ---------------------------===//

#include "lib/Runtime/Cpu/Cores.h"

#include <sched.h>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int omp_get_num_places();
int omp_get_num_procs();
int omp_get_place_num_procs(int place);
void omp_get_place_proc_ids(int place, int *cores);
}
// NOLINTEND(readability-identifier-naming)

namespace suffuse::runtime {

// libgomp counts the affinity mask, as it was before OMP_PROC_BIND narrowed it.
int64_t countUsableCores() { return omp_get_num_procs(); }

void leaveOpenMpPlace() {
  cpu_set_t all{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (int core : cores)
      CPU_SET(core, &all);
  }
  if (CPU_COUNT(&all) > 0)
    sched_setaffinity(0, sizeof all, &all);
}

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

} // namespace suffuse::runtime
