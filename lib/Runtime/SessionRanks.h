//===- SessionRanks.h - The ranks of a session that run in this process ---===//

#ifndef SUFFUSE_LIB_RUNTIME_SESSIONRANKS_H
#define SUFFUSE_LIB_RUNTIME_SESSIONRANKS_H

#include "lib/Runtime/RankThreads.h"
#include "lib/Runtime/Target.h"
#include "lib/Runtime/Weights.h"

namespace suffuse::runtime {

/// All ranks, or one in a job, each on a thread with its device.
class SessionRanks {
public:
  struct Rank {
    std::unique_ptr<Device> device;
    WeightStore weights;
  };

  /// For programs with the target and the number of ranks of `bundle`.
  SessionRanks(const fb::BundleT &bundle, const LoadOptions &options);
  ~SessionRanks();

  /// Throws unless `bundle` is such a program.
  void checkFits(const fb::BundleT &bundle) const;

  const RankShare &getShare() const { return share; }
  Target &getTarget() const { return *target; }

  /// Runs `work(index, stop)` on the thread of each rank, as `RankThreads`
  /// does.
  void run(const RankThreads::Job &work,
           const std::function<void()> &watch = {}) {
    threads.run(work, watch);
  }
  /// For use on that rank's thread.
  Rank &get(int64_t index) { return *ranks[index]; }

  /// After a failure, leaves no exchange under way. In a job all processes must
  /// do so. Each program must then open its network again.
  void disconnect();
  int64_t countDisconnections() const { return disconnections; }

  /// The bytes of a tensor on a GPU, after the work that is queued for it.
  std::vector<std::byte> copyToHost(const InputTensor &tensor);

private:
  void stop();

  std::string targetName;
  RankShare share;
  std::unique_ptr<Target> target;
  std::vector<std::optional<Rank>> ranks;
  RankThreads threads;
  int64_t disconnections = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_SESSIONRANKS_H
