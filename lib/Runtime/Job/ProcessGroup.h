//===- ProcessGroup.h - A job on Open MPI ---------------------------------===//
//
// A thread of the job's own starts and ends MPI, which lets callers give up on
// both. In between it polls: Open MPI moves data only inside its calls, and the
// other processes must hear from this one whatever its rank is doing.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H
#define SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H

#include "lib/Runtime/Job/BarrierProtocol.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace suffuse::runtime {

/// Is never destroyed, since its thread may be stuck in MPI.
class ProcessGroup final : public Job {
public:
  explicit ProcessGroup(const Launch &launch) : launch(launch) {}

  int64_t getRank() const override { return launch.rank; }
  int64_t getSize() const override { return launch.size; }
  bool isLost() const override;
  std::vector<std::string> await(const Barrier &barrier) override;
  JobError shareFailure(const std::string &problem,
                        std::optional<Seconds> timeout) override;
  void leave() override;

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
  /// Throws if another process has failed, and waits for this one to meet it.
  void checkForAlarm() const;
  bool isAlarmed() const;
  /// Gives the job up, for a process that can no longer take part.
  void lose(const std::string &reason);

  /// Says that a message from `peer` is half received, and cannot be withdrawn.
  /// The job is then lost, but only after the barrier that names the cause.
  void noteUnfinished(int64_t peer);

  /// For tensors, between two barriers. After a failure it is a new one, so
  /// that no message that was abandoned is ever received.
  MpiComm getDataCommunicator() const { return data; }
  /// Tensors move in the background for as long as any message is counted.
  void countMessages(int64_t change);

private:
  friend class Job;

  void start();
  void findNeighbours();
  Outcome attend(Arrival arrival);
  void renewDataCommunicator(Seconds timeout);

  // On the job's own thread.
  void serve(std::promise<void> started, std::promise<void> ended);
  void startMpi();
  void pollUntilLeft();

  const MpiApi &mpi = MpiApi::get();
  Launch launch;
  std::atomic<Seconds> jobTimeout = defaultTimeout;
  std::string host;
  std::vector<int64_t> hostRanks;
  int64_t localRank = 0, coreSharers = 0, programCount = 0;
  std::mutex turn, attending;
  std::future<void> threadEnded;
  MpiComm control = nullptr, data = nullptr;
  bool isDataStale = false;
  std::atomic<int64_t> messageCount = 0;
  std::atomic<Clock::time_point> lastMessage{};

  /// Guards what follows.
  mutable std::mutex mutex;
  std::condition_variable leaving;
  std::optional<BarrierProtocol> protocol;
  /// Set when MPI did not start in time, and so there are no barriers.
  std::optional<std::string> failedStart;
  std::optional<int64_t> unfinishedPeer;
  bool ownsMpi = false, hasLeft = false, isFinalized = false;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_PROCESSGROUP_H
