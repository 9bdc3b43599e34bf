//===- MemoryLimit.cpp - Finds layouts that fit a rank's memory -----------===//
//
// What a rank needs is only known after fusion and buffer planning. So the
// program is planned in full, again and again, until it fits: with its weights
// pooled, then with more and more of a forward pass computed again, and then
// with memory dearer each time. Last, as few weights are pooled as will do.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Layout.h"
#include "lib/Bundle/LibraryCalls.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Expand/Expand.h"
#include "lib/Sharding/WeightCount.h"

#include "mlir/Pass/PassManager.h"

using namespace suffuse;

namespace {
struct Footprint {
  int64_t arena = 0, weights = 0;

  int64_t getTotal() const { return arena + weights; }
};
} // namespace

static int64_t getWorkspaceBytes(func::FuncOp function) {
  int64_t most = 0;
  if (!graph::TargetAttr::of(function).isCuda())
    return most;
  function.walk([&](plan::CallOp call) {
    int64_t bytes = 0;
    for (Type type : call->getOperandTypes())
      bytes += cast<MemRefType>(type).getNumElements() *
               getElementBytes(cast<MemRefType>(type).getElementType());
    most =
        std::max(most, getWorkspaceLimit(*findCallKind(call.getKind()), bytes));
  });
  return most;
}

/// That of the fullest rank of a planned module.
static Footprint getFootprint(ModuleOp module) {
  dist::MeshInfo mesh = dist::MeshInfo::of(module);
  WeightCount ofWeights, ofSaved;
  auto add = [&](WeightCount &count, auto port) {
    count.add(port.getPortName().str(), mesh.resolve(port.getType()),
              getElementBytes(port.getType().getElementType()));
  };
  for (dist::WeightOp weight : module.getOps<dist::WeightOp>())
    add(ofWeights, weight);
  for (dist::SavedOp saved : module.getOps<dist::SavedOp>())
    add(ofSaved, saved);
  for (dist::StateOp state : module.getOps<dist::StateOp>())
    add(ofSaved, state);
  std::vector<int64_t> weights = ofWeights.getBytesByRank(mesh);
  std::vector<int64_t> arenas = ofSaved.getBytesByRank(mesh);

  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    int64_t arena = llvm::sum_of(
        function->getAttrOfType<DenseI64ArrayAttr>(plan::preparedBytesAttrName)
            .asArrayRef(),
        function->getAttrOfType<IntegerAttr>(plan::arenaBytesAttrName)
            .getInt());
    arena += getWorkspaceBytes(function);
    auto ranks =
        function->getAttrOfType<DenseI64ArrayAttr>(dist::ranksAttrName);
    for (int64_t rank : ranks.asArrayRef())
      arenas[rank] += arena;
  }
  Footprint fullest;
  for (auto [arena, own] : llvm::zip(arenas, weights))
    if (arena + own > fullest.getTotal())
      fullest = {arena, own};
  return fullest;
}

namespace {
class Fitter {
public:
  Fitter(ModuleOp input, int64_t limit) : input(input), limit(limit) {}

  /// What the fullest rank needs beyond the limit.
  FailureOr<int64_t> findExcess(PipelineOptions options) {
    options.last = Phase::Plan;
    OwningOpRef<ModuleOp> module = input.clone();
    PassManager passes(input.getContext());
    buildPipeline(passes, options);
    if (failed(passes.run(*module)))
      return failure();
    Footprint footprint = getFootprint(*module);
    if (!least || footprint.getTotal() < least->getTotal())
      least = footprint;
    mayPool =
        footprint.weights > 0 && dist::MeshInfo::of(*module).getRankCount() > 1;
    return footprint.getTotal() - limit;
  }

  /// `options` pool everything, and then have `spare` bytes left. With nothing
  /// pooled they have an `excess`. In between, memory falls about linearly.
  FailureOr<PipelineOptions> poolLess(PipelineOptions options, int64_t excess,
                                      int64_t spare) {
    constexpr int maxTries = 3;
    constexpr double margin = 0.02;
    PipelineOptions tried = options;
    tried.infer.pooled = 0;
    for (int i = 0; i < maxTries && excess > 0; ++i) {
      double &share = tried.infer.pooled;
      share += (1 - share) * excess / (excess + spare) + margin;
      if (share >= 1)
        return options;
      FailureOr<int64_t> found = findExcess(tried);
      if (failed(found))
        return failure();
      excess = *found;
    }
    return excess > 0 ? options : tried;
  }

  LogicalResult refuse(const PipelineOptions &options) const {
    InFlightDiagnostic error =
        emitError(findEntry(input).getLoc())
        << "no layout that was found fits the memory limit of " << limit
        << " bytes for each rank: the smallest needs " << least->getTotal()
        << ", of which " << least->weights << " are weights";
    Diagnostic &fix = error.attachNote();
    fix << "raise the limit to " << least->getTotal() << ", or use more ranks";
    if (!options.infer.autoLayout)
      fix << ", or automatic layouts, which use every axis";
    if (options.quantize.format.empty() && least->weights > least->arena)
      fix << ", or quantize the weights to int8";
    return error;
  }

  /// Whether there are weights, and ranks to share them.
  bool mayPool = false;

private:
  ModuleOp input;
  int64_t limit;
  std::optional<Footprint> least;
};
} // namespace

FailureOr<PipelineOptions>
suffuse::fitMemory(ModuleOp input, PipelineOptions options, int64_t limit) {
  bool hasBackward =
      llvm::any_of(input.getOps<func::FuncOp>(), grad::hasBackwardPorts);
  SmallVector<std::pair<double, double>> attempts = {{0, 0}};
  if (hasBackward)
    for (double recomputed : {0.25, 0.5, 0.75, 1.0, 2.0})
      attempts.push_back({recomputed, 0});
  for (double price : {1.0 / 64, 1.0 / 4, 4.0, 64.0, 4096.0})
    attempts.push_back({hasBackward ? 1 : 0, price});

  Fitter fitter(input, limit);
  for (auto [recomputed, price] : attempts) {
    options.recomputed = recomputed;
    options.infer.memoryPrice = price;
    FailureOr<int64_t> excess = fitter.findExcess(options);
    if (failed(excess))
      return failure();
    if (*excess <= 0)
      return options;
    if (!fitter.mayPool)
      continue;
    PipelineOptions pooling = options;
    pooling.infer.pooled = 1;
    FailureOr<int64_t> left = fitter.findExcess(pooling);
    if (failed(left))
      return failure();
    if (*left <= 0)
      return fitter.poolLess(pooling, *excess, -*left);
  }
  return fitter.refuse(options);
}
