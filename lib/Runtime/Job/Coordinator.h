//===- Coordinator.h - Decides how a barrier of all processes ends --------===//
//
// A rank that waits in vain often waits for one that is itself waiting. So a
// failure calls every process to a barrier, and whoever neither comes nor
// answers is the cause. The coordinator only keeps the books: it has no clock
// and no transport.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_COORDINATOR_H
#define SUFFUSE_LIB_RUNTIME_JOB_COORDINATOR_H

#include "suffuse/Job.h"

namespace suffuse::runtime {

/// A process that is alive answers well within this, whatever its rank does.
constexpr Seconds answerTime{2};

/// One process coming to a barrier, whose timeout is set.
struct Arrival {
  Barrier barrier;
  /// With one, only the barrier's timeout counts.
  std::optional<std::string> failure;

  /// For how long this process bears another that does not answer.
  Seconds getPatience() const;
};

struct Outcome {
  std::optional<std::string> failure;
  /// Whether a process is missing.
  bool isLost = false;
  std::vector<std::string> notes;
  bool sharesNotes = false;
};

/// As in "rank 2 does not answer: ...", with the failure that led to asking.
std::string describeSilence(const std::vector<int64_t> &ranks,
                            const std::optional<std::string> &failure);
/// Starts `problem` with the rank that had it, unless it already does.
std::string blameRank(int64_t rank, const std::string &problem);

class Coordinator {
public:
  using Time = std::chrono::steady_clock::time_point;

  explicit Coordinator(int64_t size) : members(size) {}

  /// Whether some process waits for an outcome.
  bool isOpen() const { return arrivalCount > 0; }
  /// The first to be reported, since later ones mostly follow from it.
  const std::optional<std::string> &getFailure() const { return firstFailure; }

  void hear(int64_t rank, Time now) { members[rank].lastHeard = now; }
  void admit(int64_t rank, Arrival arrival, Time now);
  /// Closes the barrier if all have come, or if one is not going to.
  std::optional<Outcome> decide(Time now);

private:
  struct Member {
    std::optional<Arrival> arrival;
    Time arrived, lastHeard;
  };

  Outcome judgeArrivals();
  std::optional<std::string> findDisagreement() const;
  std::optional<std::string> findAbsence(Time now) const;

  std::vector<Member> members;
  int64_t arrivalCount = 0;
  Time opened;
  std::optional<std::string> firstFailure;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_COORDINATOR_H
