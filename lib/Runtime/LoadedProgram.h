//===- LoadedProgram.h - A program's operations, in all its processes -----===//
//
// In a job, each operation lies between two barriers of all processes. At the
// first they compare what they were given, so that none starts unless all can.
// At the second they learn that all have succeeded.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_LOADEDPROGRAM_H
#define SUFFUSE_LIB_RUNTIME_LOADEDPROGRAM_H

#include "lib/Runtime/CallChecks.h"
#include "lib/Runtime/Job/Agreements.h"
#include "lib/Runtime/ProgramRanks.h"

namespace suffuse::runtime {

/// For the thread that has its session's turn.
class LoadedProgram {
public:
  /// Has the processes of `job`, which may be null, agree on the bundle.
  LoadedProgram(std::unique_ptr<fb::BundleT> decoded,
                std::span<const uint8_t> bytes, ProcessGroup *job);
  void start(SessionRanks &ranksOfSession);
  /// Its backward pass, as a bundle of its own.
  std::unique_ptr<fb::BundleT> copyBackward() const;

  /// Throws unless the weights fit. Without `needsAll`, some may be missing.
  WeightReader readWeights(const GivenWeights &given, bool needsAll) const;
  GivenWeights listWeights(const std::vector<WeightTensor> &tensors) const;
  void prepare(WeightReader reader);
  void release(Release what);

  std::vector<RankCounters> run(std::span<const InputTensor> inputs,
                                std::span<const OutputTensor> outputs,
                                CallOptions options, const Saved *saved);

  // These never change once it has started.
  std::unique_ptr<fb::BundleT> bundle;
  CallSignature signature;
  /// Each name once.
  std::vector<Port> weights;
  std::vector<Part> weightParts;
  std::vector<Choice> choices;

  /// If it has a backward pass.
  std::optional<SavedMemory> savedMemory;

  /// Any thread may set this. The session then destroys it, in its turn.
  std::atomic<bool> isRetired = false;

private:
  /// Has the first call of a state reset it, and refuses one that is damaged.
  void checkState(CallOptions &options) const;
  /// Waits for the other processes, if there are any.
  std::vector<std::string> await(Barrier barrier) const;
  Agreements hashTensor(std::string_view role, const fb::PortT &port,
                        InputTensor tensor);
  Agreements hashWeight(WeightReader &reader, size_t index);
  const std::vector<Piece> &getSharedBoxes(const fb::PortT &port);

  ProcessGroup *job;
  /// Tells the job's programs apart, even those of one bundle.
  std::string identity;
  /// In a job: for each input and weight, and for each weight's current value.
  std::map<const fb::PortT *, std::vector<Piece>> sharedBoxes;
  std::vector<Agreements> weightHashes;
  bool isPrepared = false;
  /// For each state that a call has begun on, whether that has finished.
  std::map<int64_t, bool> isStateWhole;
  std::optional<HostCode> hostCode;
  SessionRanks *session = nullptr;
  std::optional<ProgramRanks> ranks;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_LOADEDPROGRAM_H
