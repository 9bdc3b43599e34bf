//===- Meetings.h - One process's part in the meetings of a job -----------===//
//
// Every letter goes to or comes from rank 0, so a meeting takes two for each
// process. While one is open, rank 0 calls the roll several times a second.
// That tells it who is alive, and tells the others that it is.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_MPI_MEETINGS_H
#define SUFFUSE_LIB_RUNTIME_MPI_MEETINGS_H

#include "lib/Runtime/Mpi/Chair.h"
#include "lib/Runtime/Mpi/Mailbox.h"
#include "lib/Runtime/Mpi/Waiting.h"

namespace suffuse::runtime {

/// For one thread at a time. Nothing here waits.
class Meetings {
public:
  Meetings(MpiComm communicator, const Launch &launch);

  void arrive(const Arrival &arrival);
  /// Reads and answers letters, and on rank 0 chairs the meeting.
  void poll();
  /// The end of the meeting that this process has come to, once.
  std::optional<Verdict> takeVerdict();

  /// The failure of another process, which waits for this one to meet it.
  const std::optional<std::string> &getAlarm() const { return alarm; }
  /// Why there will be no more meetings.
  const std::optional<std::string> &getLoss() const { return loss; }
  void lose(const std::string &reason) { loss = loss.value_or(reason); }

private:
  enum class Tag : int { Arrival, Answer, Call, Alarm, Verdict };

  struct Attendance {
    Seconds patience;
    std::optional<std::string> failure;
  };

  void send(int64_t firstRank, int64_t endRank, Tag tag, std::string text = {});
  void read(const Mailbox::Letter &letter, Clock::time_point now);
  void preside(Clock::time_point now);

  Launch launch;
  Mailbox mailbox;
  std::optional<Attendance> attendance;
  std::optional<Verdict> verdict;
  std::optional<std::string> alarm, loss;
  Clock::time_point chairLastHeard;

  // On rank 0.
  std::optional<Chair> chair;
  Clock::time_point lastRollCall;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_MPI_MEETINGS_H
