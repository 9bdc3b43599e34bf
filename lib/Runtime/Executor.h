//===- Executor.h - Runs the program of one rank --------------------------===//
//
// Each instruction is resolved once into a closure over its operands' addresses
// and whatever the device set up for it. Running is then a walk over closures.
// The executor knows no particular device or transport.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_EXECUTOR_H
#define SUFFUSE_LIB_RUNTIME_EXECUTOR_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/FiniteCheck.h"
#include "lib/Runtime/HostCode.h"
#include "lib/Runtime/Previews.h"
#include "lib/Runtime/RankMemory.h"
#include "lib/Runtime/ReplaySegments.h"
#include "lib/Runtime/StaleWork.h"
#include "lib/Runtime/Timeline.h"

#include <atomic>

namespace suffuse::runtime {

/// What a rank is given for one call.
struct Call {
  std::span<const InputTensor> inputs;
  std::span<const OutputTensor> outputs;
  uint64_t seed = 0;
  std::optional<int64_t> steps;
  std::chrono::duration<double> timeout{};
  /// Every rank adds one for each step that it finishes.
  std::atomic<int64_t> *stepsDone = nullptr;
  bool checksFinite = false;
  /// Whether the device must have finished in the end.
  bool waits = true;
  /// Null unless the call is traced.
  Timeline *timeline = nullptr;
  /// The rank's block of saved values, if the bundle has any.
  std::byte *saved = nullptr;
  /// As in `CallOptions`, but a state's first call must reset it.
  int64_t state = 0;
  bool resetsState = false;
  /// Null unless this rank shows the caller its previews.
  Previews *previews = nullptr;
};

class Executor {
public:
  Executor(const fb::BundleT &bundle, int64_t rank, const HostCode &hostCode,
           Device &device, Executable &executable, Communicator &communicator);
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;

  /// Takes the weights that are given, and computes what depends on those.
  void prepare(WeightReader &weights, WeightStore &store, std::stop_token stop);
  /// Returns the device's seconds, without placing inputs and outputs, or NaN
  /// if the call does not wait.
  double run(const Call &call, std::stop_token stop);

  /// On an idle device. `acquire` comes before anything runs again.
  void release(Release what);
  void acquire();
  /// Follows that, and undoes any `Release::Device`.
  void unpark(WeightStore &store);

  /// The steps that count as progress in a call that asks for `steps`: those of
  /// the innermost loops that no branch can skip.
  int64_t countSteps(std::optional<int64_t> steps) const;
  /// Of the last call.
  std::vector<int64_t> listSkippedSteps() const;

private:
  using Action = std::function<void()>;
  using Block = std::vector<Action>;

  /// A table of coefficients, in host memory.
  struct Table {
    int64_t rows = 0, columns = 0;
    std::vector<double> values;

    double *getRow(int64_t row) { return values.data() + row * columns; }
  };

  /// Hands a library call its prepared inputs.
  struct Packing {
    const fb::LibraryCallT *call;
    Action run;
  };

  void runPreparation(const StaleWork &work);
  Block resolveAll(InstructionSpan instructions);
  Action resolve(const fb::LaunchT &launch);
  Action resolve(const fb::LibraryCallT &stored);
  Action resolve(const fb::CopyT &copy);
  Action resolve(const fb::StartT &start);
  Action resolve(const fb::WaitT &wait);
  Action resolve(const fb::FillTableT &fill);
  Action resolve(const fb::FirstRowsT &first);
  Action resolve(const fb::LoopT &loop);
  Action resolve(const fb::IfT &branch);
  Action resolve(const fb::PutRowsT &put);
  Action resolve(const fb::CheckT &check, const std::string &location);
  Action resolve(const fb::PreviewT &preview);
  Block resolveSegments(InstructionSpan body);

  void resizeTables(std::optional<int64_t> steps);
  void resolveZeroing();

  void setLimit(WaitLimit newLimit);
  void runBlock(const Block &block) const;
  void finishExchange(int64_t exchange);
  /// An observed call runs each instruction to its end, and replays nothing.
  bool isObserved() const { return timeline || finiteCheck; }
  void observe(const fb::InstructionT &instruction, const Action &action);
  std::string describeStep() const;
  void checkNotStopped() const;
  void uploadRows(Table &table, int64_t first, int64_t count, void *target);
  double getColumn(int64_t column) { return loopTable->getRow(step)[column]; }
  [[noreturn]] void failWaiting(const MissingPeer &missing) const;

  const fb::BundleT &bundle;
  int64_t rank;
  const fb::ProgramT &program;
  const HostCode &hostCode;
  Device &device;
  Executable &executable;
  Communicator &communicator;
  RankMemory memory;
  std::vector<Table> tables;
  std::vector<std::unique_ptr<LibraryCall>> libraryCalls;
  /// `zeroBlock` clears the buffers in which stages receive.
  Block prepareBlock, zeroBlock, callBlock;
  /// For the library calls of `callBlock`.
  std::vector<Packing> packings;
  /// Whether the prepared values and the packings are those of the weights.
  bool isPrepared = false, isParked = false;
  /// For each loop that counts as progress, its table and those around it.
  std::vector<std::vector<int64_t>> countedLoops;

  // While resolving.
  bool isResolvingPrepare = false, isInBranch = false;
  std::vector<int64_t> enclosingTables;
  /// None if nothing is replayed.
  std::optional<ReplayPlan> replayPlan;
  int64_t segmentCount = 0;

  // While running.
  /// For each exchange.
  std::vector<bool> isUnderWay;
  WaitLimit limit{};
  Timeline *timeline = nullptr;
  std::optional<FiniteCheck> finiteCheck;
  std::atomic<int64_t> *stepsDone = nullptr;
  /// The table of the innermost loop under way, if any, and its current row.
  Table *loopTable = nullptr;
  int64_t step = 0;
  Previews *previews = nullptr;
  /// For each step at which a step cache has decided, whether all have skipped.
  std::map<int64_t, bool> skips;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_EXECUTOR_H
