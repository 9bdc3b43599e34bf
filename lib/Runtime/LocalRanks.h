//===- LocalRanks.h - The ranks that run in this process ------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_LOCALRANKS_H
#define SUFFUSE_LIB_RUNTIME_LOCALRANKS_H

#include "lib/Runtime/Executor.h"
#include "lib/Runtime/Job/PortTraffic.h"
#include "lib/Runtime/RankThreads.h"
#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

/// What one rank measured in a call.
struct RankCounters {
  int64_t bytesSent = 0;
  double deviceSeconds = 0;
  /// Encoded, and empty unless the call was traced.
  std::string timeline;
};

/// All ranks of a bundle, or one in a job, each on a thread with its device.
class LocalRanks {
public:
  /// `job` may be null.
  LocalRanks(const fb::BundleT &bundle, const LoadOptions &options,
             ProcessGroup *job);
  ~LocalRanks();

  bool takesGpuTensors() const { return target.borrow != nullptr; }

  /// Makes the devices and sets up the instructions.
  void start();
  /// Joins the ranks to each other, unless they are.
  void openNetwork();
  /// After a failure, leaves no exchange under way. In a job all processes
  /// must do so, and then open the network again.
  void abandonNetwork();

  void prepare(WeightReader &weights);
  /// The bytes of a tensor on a GPU, after the work that is queued for it.
  std::vector<std::byte> copyToHost(const InputTensor &tensor);
  /// Calls `options.progress` on this thread. Returns a value for each rank.
  std::vector<RankCounters> run(std::span<const InputTensor> inputs,
                                std::span<const OutputTensor> outputs,
                                const CallOptions &options);

private:
  struct Rank {
    std::unique_ptr<Device> device;
    std::unique_ptr<Communicator> communicator;
    std::unique_ptr<Executor> executor;
    /// In a job.
    std::unique_ptr<PortTraffic> ports;
  };

  Target openTarget(const LoadOptions &options) const;
  void checkForAlarm() const;
  RankCounters runRank(int64_t index, Call call, const std::stop_token &stop);

  const fb::BundleT &bundle;
  ProcessGroup *job;
  int64_t firstRank, count;
  /// The ranks that share this process's cores, and the threads of each.
  int64_t coreSharers, threadsEach;
  HostCode hostCode;
  Target target;
  bool isNetworkOpen = false;
  std::vector<std::optional<Rank>> ranks;
  RankThreads threads;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_LOCALRANKS_H
