//===- BarrierProtocol.h - One process's part in the barriers of a job ----===//
//
// Every letter goes to or comes from rank 0, so a barrier takes two for each
// process. While one is open, rank 0 calls the roll several times a second.
// That tells it who is alive, and tells the others that it is.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_BARRIERPROTOCOL_H
#define SUFFUSE_LIB_RUNTIME_JOB_BARRIERPROTOCOL_H

#include "lib/Runtime/Job/Coordinator.h"
#include "lib/Runtime/Job/Mailbox.h"
#include "lib/Runtime/Polling.h"

namespace suffuse::runtime {

/// For one thread at a time. Nothing here waits.
class BarrierProtocol {
public:
  BarrierProtocol(Rendezvous &rendezvous, const Launch &launch);

  void arrive(const Arrival &arrival);
  /// Reads and answers letters, and on rank 0 coordinates the barrier.
  void poll();
  /// The end of the barrier that this process has come to, once.
  std::optional<Outcome> takeOutcome();

  /// The failure of another process, which waits for this one at a barrier.
  const std::optional<std::string> &getAlarm() const { return alarm; }
  /// Why there will be no more barriers.
  const std::optional<std::string> &getLoss() const { return loss; }
  void lose(const std::string &reason) { loss = loss.value_or(reason); }

private:
  enum class Tag : int { Arrival, Answer, Call, Alarm, Outcome, Loss };

  struct OwnArrival {
    Seconds patience;
    std::optional<std::string> failure;
  };

  void send(int64_t firstRank, int64_t endRank, Tag tag, std::string text = {});
  void read(const Mailbox::Letter &letter, Clock::time_point now);
  void coordinate(Clock::time_point now);
  void giveUpOn(const Rendezvous::Departure &departure);

  Rendezvous &rendezvous;
  Launch launch;
  Mailbox mailbox;
  std::optional<OwnArrival> ownArrival;
  std::optional<Outcome> outcome;
  std::optional<std::string> alarm, loss;
  Clock::time_point coordinatorLastHeard;

  // On rank 0.
  std::optional<Coordinator> coordinator;
  Clock::time_point lastRollCall;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_BARRIERPROTOCOL_H
