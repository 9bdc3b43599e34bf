//===- ProcessGroup.h - A job, over any rendezvous ------------------------===//
//
// A thread of the job's own connects and disconnects, which lets callers give
// up on both. In between it polls: a transport may move data only inside its
// calls, and the other processes must hear from this one whatever its rank is
// doing.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H
#define SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H

#include "lib/Runtime/Job/BarrierProtocol.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace suffuse::runtime {

/// May be destroyed only after `leave` has succeeded, since its thread may be
/// stuck in the rendezvous.
class ProcessGroup final : public Job {
public:
  ProcessGroup(const Launch &launch, std::unique_ptr<Rendezvous> rendezvous)
      : rendezvous(std::move(rendezvous)), launch(launch) {}

  /// The first call connects, and any other only changes the timeout.
  void join(Seconds timeout);

  int64_t getRank() const override { return launch.rank; }
  int64_t getSize() const override { return launch.size; }
  bool isLost() const override;
  std::vector<std::string> await(const Barrier &barrier) override;
  JobError shareFailure(const std::string &problem,
                        std::optional<Seconds> timeout) override;
  void leave() override;
  ProcessGroup &getGroup() override { return *this; }

  Seconds getTimeout() const { return jobTimeout; }
  const std::string &getHost() const { return host; }
  /// How many processes of lower rank are on this host.
  int64_t getLocalRank() const { return localRank; }
  /// The ranks on this host, and how many of them may use the same cores.
  const std::vector<int64_t> &getHostRanks() const { return hostRanks; }
  int64_t getCoreSharers() const { return coreSharers; }

  /// Held from the first barrier of a program's operation to its last.
  std::mutex &getTurn() { return turn; }
  /// Numbers the programs that are loaded, from 1.
  int64_t countProgram() { return ++programCount; }
  /// Throws if another process has failed, and waits for this one at a barrier.
  void checkForAlarm() const;
  bool isAlarmed() const;
  /// Gives the job up, for a process that can no longer take part.
  void lose(const std::string &reason);

  /// Says that a message from `peer` is half received, and cannot be withdrawn.
  /// The job is then lost, but only after the barrier that names the cause.
  void noteUnfinished(int64_t peer);

  /// Its data channel is for tensors, between two barriers.
  Rendezvous &getRendezvous() const { return *rendezvous; }
  /// Tensors move in the background for as long as any message is counted.
  void countMessages(int64_t change);

private:
  void start();
  void findNeighbours();
  Outcome attend(Arrival arrival);
  void renewDataChannel(Seconds timeout);

  // On the job's own thread.
  void serve(std::promise<void> started, std::promise<void> ended);
  void pollUntilLeft();

  std::unique_ptr<Rendezvous> rendezvous;
  Launch launch;
  std::atomic<Seconds> jobTimeout = defaultTimeout;
  std::string host;
  std::vector<int64_t> hostRanks;
  int64_t localRank = 0, coreSharers = 0, programCount = 0;
  std::mutex turn, attending;
  std::future<void> threadEnded;
  bool isDataStale = false;
  std::atomic<int64_t> messageCount = 0;
  std::atomic<Clock::time_point> lastMessage{};

  /// Guards what follows.
  mutable std::mutex mutex;
  std::condition_variable leaving;
  std::optional<BarrierProtocol> protocol;
  /// Set when the start has failed, and so there are no barriers.
  std::optional<std::string> failedStart;
  std::optional<int64_t> unfinishedPeer;
  bool hasLeft = false, isEnded = false;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H
