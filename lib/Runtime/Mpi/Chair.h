//===- Chair.h - Decides how a meeting of all processes ends --------------===//
//
// A rank that waits in vain often waits for one that is itself waiting. So a
// failure calls every process to a meeting, and whoever neither comes nor
// answers is the cause. The chair only keeps the books: it has no clock and no
// transport.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_MPI_CHAIR_H
#define SUFFUSE_LIB_RUNTIME_MPI_CHAIR_H

#include "suffuse/Job.h"

namespace suffuse::runtime {

/// A process that is alive answers well within this, whatever its rank does.
constexpr Seconds answerTime{2};

/// One process coming to a meeting, whose timeout is set.
struct Arrival {
  Meeting meeting;
  /// With one, only the meeting's timeout counts.
  std::optional<std::string> failure;

  /// For how long this process bears another that does not answer.
  Seconds getPatience() const;
};

struct Verdict {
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

class Chair {
public:
  using Time = std::chrono::steady_clock::time_point;

  explicit Chair(int64_t size) : seats(size) {}

  /// Whether some process waits for a verdict.
  bool isOpen() const { return arrivalCount > 0; }
  /// The first to be reported, since later ones mostly follow from it.
  const std::optional<std::string> &getFailure() const { return firstFailure; }

  void hear(int64_t rank, Time now) { seats[rank].lastHeard = now; }
  void admit(int64_t rank, Arrival arrival, Time now);
  /// Closes the meeting if all have come, or if one is not going to.
  std::optional<Verdict> decide(Time now);

private:
  struct Seat {
    std::optional<Arrival> arrival;
    Time arrived, lastHeard;
  };

  Verdict judgeArrivals();
  std::optional<std::string> findDisagreement() const;
  std::optional<std::string> findAbsence(Time now) const;

  std::vector<Seat> seats;
  int64_t arrivalCount = 0;
  Time opened;
  std::optional<std::string> firstFailure;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_MPI_CHAIR_H
