//===- Launch.cpp - What a launcher tells a process -----------------------===//

#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Mpi/MpiApi.h"
#include "lib/Support/Fail.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace suffuse::runtime {

static std::optional<int64_t> readVariable(const char *name) {
  const char *value = std::getenv(name);
  std::string_view text = value ? value : "";
  int64_t number = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    return std::nullopt;
  return number;
}

std::optional<Launch> findLaunch() {
  if (readVariable("SUFFUSE_MPI") == 0)
    return std::nullopt;
  // The innermost launcher counts: mpirun may run within a step of Slurm's.
  // MPICH's is known only to be refused, rather than run as many lone copies.
  for (auto [rankName, sizeName] :
       {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        {"PMI_RANK", "PMI_SIZE"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    std::optional<int64_t> rank = readVariable(rankName),
                           size = readVariable(sizeName);
    if (rank && size)
      return *size > 1 ? std::optional(Launch{*rank, *size}) : std::nullopt;
  }
  return std::nullopt;
}

Job *Job::join(Seconds timeout) {
  if (!(timeout.count() > 0))
    fail("the timeout must be above zero, not {:g} s", timeout.count());
  static std::mutex joining;
  static ProcessGroup *group = nullptr;
  std::scoped_lock lock(joining);
  if (!group) {
    std::optional<Launch> launch = findLaunch();
    if (!launch)
      return nullptr;
    group = new ProcessGroup(*launch, makeMpiRendezvous(*launch));
  }
  group->join(timeout);
  return group;
}

} // namespace suffuse::runtime
