//===- ProgramRanks.h - One program, on the ranks of its session ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_PROGRAMRANKS_H
#define SUFFUSE_LIB_RUNTIME_PROGRAMRANKS_H

#include "lib/Runtime/Executor.h"
#include "lib/Runtime/Job/PortTraffic.h"
#include "lib/Runtime/SavedMemory.h"

namespace suffuse::runtime {

/// What one rank measured in a call.
struct RankCounters {
  int64_t bytesSent = 0;
  double deviceSeconds = 0;
  /// Encoded, and empty unless the call was traced.
  std::string timeline;
  std::vector<int64_t> skippedSteps;
};

class ProgramRanks {
public:
  ProgramRanks(const fb::BundleT &bundle, const HostCode &hostCode,
               SessionRanks &session);
  ~ProgramRanks();

  /// Loads the code, and sets up the instructions.
  void start();
  std::vector<Choice> getChoices() const {
    return ranks.front()->executable->getChoices();
  }
  /// Joins the ranks to each other, unless they are.
  void openNetwork();
  /// After a failure: as `SessionRanks::disconnect`, which this calls.
  void abandonNetwork();

  void release(Release what);
  /// Undoes that, if there is anything to undo. The next two need it first.
  void acquire();

  void prepare(WeightReader &weights);
  /// Calls `options.progress` on this thread. Returns a value for each rank.
  std::vector<RankCounters> run(std::span<const InputTensor> inputs,
                                std::span<const OutputTensor> outputs,
                                const CallOptions &options, const Saved *saved);

private:
  struct Rank {
    std::unique_ptr<Executable> executable;
    std::unique_ptr<Communicator> communicator;
    std::unique_ptr<Executor> executor;
    /// In a job.
    std::unique_ptr<PortTraffic> ports;
  };

  void checkForAlarm() const;
  RankCounters runRank(int64_t index, Call call, const std::stop_token &stop);

  const fb::BundleT &bundle;
  const HostCode &hostCode;
  SessionRanks &session;
  ProcessGroup *job;
  int64_t firstRank, count;
  std::unique_ptr<Network> network;
  /// The session's count of disconnections when the network was last opened.
  std::optional<int64_t> openedAfter;
  bool isReleased = false;
  /// By name, the weights that lie on the caller's GPUs.
  std::map<std::string, std::unique_ptr<BorrowedMemory>> borrowedWeights;
  std::vector<std::optional<Rank>> ranks;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PROGRAMRANKS_H
