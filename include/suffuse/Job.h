//===- Job.h - The processes that mpirun or srun started ------------------===//
//
// Each process runs one rank of a program:
//
//   Job *job = Job::join();   // null without a launcher
//   auto program = Program::fromFile("terrain.sfb", {.job = job});
//   ...
//   if (job)
//     job->leave();
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_JOB_H
#define SUFFUSE_JOB_H

#include "suffuse/Error.h"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace suffuse::runtime {

using Seconds = std::chrono::duration<double>;

constexpr Seconds defaultTimeout = std::chrono::minutes(5);

struct Launch {
  int64_t rank = 0, size = 1;
};

/// What the launcher's variables say, without starting MPI. Nothing for a
/// process on its own, and where SUFFUSE_MPI is 0.
std::optional<Launch> findLaunch();

/// A failure that every process of the job throws, unless the job is lost.
class JobError : public Error {
public:
  using Error::Error;
};

/// A point that no process passes until all have come.
struct Barrier {
  /// What all are about to do, as in "start a call".
  std::string purpose;
  /// Names, as in "the seed", with values. All who have a name must agree.
  std::vector<std::pair<std::string, std::string>> agreements;
  /// Any bytes. Rank 0 gets those of all, and so do the others if they share.
  std::string note;
  bool sharesNotes = false;
  /// By default the job's.
  std::optional<Seconds> timeout;
  /// Whether to wait past the timeout for processes that still answer.
  bool isPatient = false;
};

class ProcessGroup;

/// All processes must use it, and the programs loaded on it, in the same order.
/// It stays usable after a failure, unless a process has gone missing.
class Job {
public:
  /// Starts Open MPI, unless the caller has done so with MPI_THREAD_MULTIPLE.
  /// Null where `findLaunch` finds nothing. A process has one job, so calling
  /// this again only changes the timeout.
  static Job *join(Seconds timeout = defaultTimeout);

  virtual int64_t getRank() const = 0;
  virtual int64_t getSize() const = 0;
  /// Whether a process has gone missing, after which everything throws.
  virtual bool isLost() const = 0;

  /// Returns the notes by rank, or none to a process that does not get them.
  virtual std::vector<std::string> await(const Barrier &barrier) = 0;
  /// Comes to the next barrier, whatever it is for, and makes it fail.
  /// Returns what to throw.
  [[nodiscard]] virtual JobError
  shareFailure(const std::string &problem,
               std::optional<Seconds> timeout = {}) = 0;
  /// Call before exiting. Waits for all processes that still answer, then shuts
  /// MPI down if `join` started it. Throws if the job is lost: exit with a
  /// failure then, without calling MPI_Finalize.
  virtual void leave() = 0;

  /// The runtime's own view of the job.
  virtual ProcessGroup &getGroup() = 0;

protected:
  ~Job() = default;
};

/// Runs `work`, which must end with a barrier, so that a failure of one process
/// is that of all. `job` may be null.
auto failTogether(Job *job, const auto &work,
                  std::optional<Seconds> timeout = {}) {
  if (!job)
    return work();
  try {
    return work();
  } catch (const JobError &) {
    throw;
  } catch (const std::bad_alloc &) {
    throw job->shareFailure("out of memory", timeout);
  } catch (const std::exception &error) {
    throw job->shareFailure(error.what(), timeout);
  }
}

} // namespace suffuse::runtime

#endif // SUFFUSE_JOB_H
