//===- CheckBatch.cpp - Proves that the examples of a batch stay apart ----===//
//
// Micro-batches are right only if no example's result depends on another. The
// program comes with its whole batch, split so that each rank has one example.
// That split is followed through the rules, with no search. An op for which a
// rank would need more than it has mixes examples, and so does a result that
// ends up on other ranks than its example began on. So does an op that treats
// them differently, by their places in the batch.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Infer/Rule.h"
#include "lib/Passes.h"

#include "mlir/IR/Matchers.h"

#include <fmt/ranges.h>

#include <set>

namespace suffuse {
#define GEN_PASS_DEF_CHECKBATCHPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using dist::Layout;

/// Whether `value` is worked out from the index along `dim`. Noise is too, but
/// a micro-batch draws it by the example's place in the whole batch.
static bool countsAlong(Value value, int64_t dim,
                        DenseSet<std::pair<Value, int64_t>> &seen) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<graph::RandomOp>(op) || !seen.insert({value, dim}).second)
    return false;
  if (auto iota = dyn_cast<graph::IotaOp>(op))
    return iota.getStrides()[dim] != 0;
  if (DenseElementsAttr known; matchPattern(value, m_Constant(&known)))
    return !known.isSplat();
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    if (auto broadcast = dyn_cast<graph::BroadcastOp>(op)) {
      const int64_t *source = llvm::find(broadcast.getDims(), dim);
      int64_t from = source - broadcast.getDims().begin();
      return from < rankOf(operand) && shapeOf(operand)[from] > 1 &&
             countsAlong(operand, from, seen);
    }
    if (auto transpose = dyn_cast<graph::TransposeOp>(op))
      return countsAlong(operand, transpose.getDims()[dim], seen);
    // Other ops keep a dimension if they keep all extents up to it.
    return dim < rankOf(operand) &&
           shapeOf(operand).take_front(dim + 1) ==
               shapeOf(value).take_front(dim + 1) &&
           countsAlong(operand, dim, seen);
  });
}

/// As `x[1:]` does, which picks examples by their places.
static bool leavesOutExamples(const Layout &layout) {
  return llvm::any_of(layout.dims, [](const Partition &dim) {
    return llvm::any_of(dim.shards,
                        [](const Shard &shard) { return shard.empty(); });
  });
}

namespace {
/// A value that depends on the examples.
struct Batched {
  Layout layout;
  /// The names of the arguments that it comes from.
  std::set<std::string_view> sources;
};

class BatchChecker {
public:
  explicit BatchChecker(const dist::MeshInfo &mesh) : mesh(mesh) {}

  LogicalResult check(func::FuncOp function) {
    for (BlockArgument argument : function.getArguments()) {
      unsigned index = argument.getArgNumber();
      auto layout = function.getArgAttrOfType<dist::LayoutAttr>(
          index, dist::layoutAttrName);
      if (!layout || rankOf(argument) == 0)
        continue;
      Batched &batch = batched[argument];
      batch.layout = mesh.resolve(layout, shapeOf(argument));
      if (auto name =
              function.getArgAttrOfType<StringAttr>(index, graph::nameAttrName))
        batch.sources.insert(name.strref());
      examples = batch.layout.dims.front();
      count = shapeOf(argument).front();
    }
    if (failed(visit(function.front())))
      return failure();
    for (Value result : function.front().back().getOperands())
      if (const Batched *batch = find(result);
          batch && batch->layout.dims.front() != examples)
        return refuse(result.getLoc(), result);
    return success();
  }

private:
  const Batched *find(Value value) const {
    auto entry = batched.find(value);
    return entry == batched.end() ? nullptr : &entry->second;
  }

  std::set<std::string_view> findSources(ValueRange values) const {
    std::set<std::string_view> sources;
    for (Value value : values)
      if (const Batched *batch = find(value))
        sources.insert(batch->sources.begin(), batch->sources.end());
    return sources;
  }

  LogicalResult refuse(Location loc, ValueRange values) const {
    return emitError(loc, fmt::format("this mixes the examples of '{}'",
                                      fmt::join(findSources(values), "', '")));
  }

  /// For control flow, which must keep each example in one place.
  LogicalResult pass(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip(from, to)) {
      const Batched *batch = find(source);
      if (batch &&
          batched.try_emplace(target, Batched(*batch)).first->second.layout !=
              find(source)->layout)
        return refuse(source.getLoc(), source);
    }
    return success();
  }

  LogicalResult visit(Block &block) {
    return success(llvm::all_of(block.without_terminator(), [&](Operation &op) {
      return succeeded(visit(&op));
    }));
  }

  LogicalResult visitLoop(LoopLikeOpInterface loop) {
    ValueRange carried = loop.getRegionIterArgs();
    if (failed(pass(loop.getInits(), carried)))
      return failure();
    // What starts as zeros may hold examples from the next step on.
    for (size_t known = 0;
         std::exchange(known, batched.size()) < batched.size();)
      if (failed(visit(loop.getLoopRegions().front()->front())) ||
          failed(pass(loop.getYieldedValues(), carried)))
        return failure();
    return pass(carried, loop->getResults());
  }

  LogicalResult visit(Operation *op) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
      return visitLoop(loop);
    // Where values should lie says nothing about what they depend on.
    if (isa<dist::ConstrainOp>(op))
      return pass(op->getOperands(), op->getResults());
    // One example would decide for the others.
    if (auto branch = dyn_cast<graph::IfOp>(op);
        branch && find(branch.getPredicate()))
      return refuse(op->getLoc(), op->getOperands());
    if (isa<RegionBranchOpInterface>(op))
      return success(llvm::all_of(op->getRegions(), [&](Region &side) {
        return succeeded(visit(side.front())) &&
               succeeded(
                   pass(side.front().back().getOperands(), op->getResults()));
      }));
    if (op->getNumResults() == 0 ||
        llvm::none_of(op->getOperands(), [&](Value x) { return find(x); }))
      return success();

    auto put = dyn_cast<graph::PutRowsOp>(op);
    for (OpResult result : op->getResults()) {
      std::optional<Layout> layout = put ? follow(put) : follow(op, result);
      if (!layout || layout->isPartial() || leavesOutExamples(*layout))
        return refuse(op->getLoc(), op->getOperands());
      Batched batch{*layout, findSources(op->getOperands())};
      batched[result] = std::move(batch);
    }
    return success();
  }

  /// A loop keeps a run of rows for each example.
  std::optional<Layout> follow(graph::PutRowsOp op) const {
    const Batched *piece = find(op.getPiece());
    if (!piece)
      return find(op.getWhole())->layout;
    Layout layout = piece->layout;
    int64_t run = op.getRun();
    layout.shape.front() *= run;
    if (layout.shape.front() != shapeOf(op).front())
      return std::nullopt;
    for (Shard &shard : layout.dims.front().shards) {
      Shard rows;
      for (Interval interval : shard)
        rows.append({run * interval.begin, run * interval.end});
      shard = rows;
    }
    return layout;
  }

  /// The layout of `result`, if each rank can compute its part alone.
  std::optional<Layout> follow(Operation *op, OpResult result) const {
    std::optional<Rule> rule = getRule(op);
    if (!rule)
      return std::nullopt;
    if (auto scatter = dyn_cast<graph::ScatterOp>(op))
      if (const Batched *batch = find(scatter.getInput());
          batch && !batch->layout.dims[scatter.getDim()].axes.empty())
        return std::nullopt;
    OpOperand &first = *llvm::find_if(
        op->getOpOperands(), [&](OpOperand &use) { return find(use.get()); });
    for (Choice choice : rule->adopt(mesh, rule->getReplicated(),
                                     rule->tensors[first.getOperandNumber()],
                                     find(first.get())->layout)) {
      if (auto concat = dyn_cast<graph::ConcatOp>(op))
        joinSegments(concat, *find(first.get()), choice);
      auto isAtHand = [&](OpOperand &use) {
        Layout wanted =
            rule->getLayout(choice, rule->tensors[use.getOperandNumber()]);
        const Batched *batch = find(use.get());
        return batch ? isLocal(mesh, batch->layout, wanted)
                     : !tellsExamplesApart(use.get(), wanted);
      };
      if (!rule->getAxes(choice, Factor::Parallel).empty() &&
          rule->getAxes(choice, Factor::Circulated).empty() &&
          llvm::all_of(op->getOpOperands(), isAtHand))
        return rule->getLayout(
            choice,
            rule->tensors[op->getNumOperands() + result.getResultNumber()]);
    }
    return std::nullopt;
  }

  /// For a value that depends on no example, and is wanted in this layout.
  bool tellsExamplesApart(Value value, const Layout &wanted) const {
    DenseSet<std::pair<Value, int64_t>> seen;
    return llvm::any_of(llvm::seq(rankOf(value)), [&](int64_t dim) {
      return shapeOf(value)[dim] == count && !wanted.dims[dim].axes.empty() &&
             countsAlong(value, dim, seen);
    });
  }

  /// Batches may be joined end to end, as a model's own guidance does. An input
  /// that the examples share counts as a batch if it has the length of one.
  void joinSegments(graph::ConcatOp op, const Batched &model,
                    Choice &choice) const {
    int64_t dim = op.getDim(), start = 0;
    Partition joined = model.layout.dims[dim];
    if (joined.axes.empty())
      return;
    joined.shards.assign(joined.shards.size(), {});
    for (Value input : op.getInputs()) {
      const Layout &own = find(input) ? find(input)->layout : model.layout;
      if (own.shape[dim] != shapeOf(input)[dim] || own.dims[dim].axes.empty()) {
        choice.factors[dim] = Partition::whole(shapeOf(op)[dim]);
        return;
      }
      for (auto [shard, part] : llvm::zip(joined.shards, own.dims[dim].shards))
        for (Interval interval : part)
          shard.append({start + interval.begin, start + interval.end});
      start += own.shape[dim];
    }
    choice.factors[dim] = joined;
  }

  const dist::MeshInfo &mesh;
  Partition examples;
  int64_t count = 0;
  DenseMap<Value, Batched> batched;
};

struct CheckBatch : suffuse::impl::CheckBatchPassBase<CheckBatch> {
  void runOnOperation() override {
    if (failed(dist::requireMesh(getOperation())))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(BatchChecker(mesh).check(function)))
        signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
