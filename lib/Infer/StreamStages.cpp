//===- StreamStages.cpp - Shapes a step so that the pipeline stays full ---===//
//
// A rank finishes one step before it begins the next. The pipeline stays full
// across that edge only if each rank has work at hand on both sides of it.
//
// Under round robin it has, provided that the step is one block: micro-batches
// cannot pass each other at the edge of a branch. So a step that branches, as
// Heun's does, moves into both sides whole.
//
// Under V the first rank also has the last stage, and so would wait for all
// others. There each micro-batch gets the edge at another stage. With four
// stages, and digits for what is left over from the step before:
//
//   micro-batch 0:  a b c d        micro-batch 2:  3 4 a b
//   micro-batch 1:  2 3 4 a        micro-batch 3:  4 a b c
//
// The first step has nothing left over, and the last one's follows the loop.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Layout.h"
#include "dialects/Dist/StageMap.h"
#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace suffuse {
#define GEN_PASS_DEF_STREAMSTAGESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static SmallVector<Value> lookUp(const IRMapping &values, ValueRange old) {
  return llvm::map_to_vector(
      old, [&](Value value) { return values.lookupOrDefault(value); });
}

/// Clones `block` as it runs when branches on `column` take region `side`.
static void cloneSide(OpBuilder &builder, Block &block, uint64_t column,
                      unsigned side, IRMapping &values) {
  for (Operation &op : block.without_terminator()) {
    auto branch = dyn_cast<graph::IfOp>(op);
    if (!branch || branch.getColumn() != column) {
      builder.clone(op, values);
      continue;
    }
    Block &taken = op.getRegion(side).front();
    cloneSide(builder, taken, column, side, values);
    values.map(op.getResults(), lookUp(values, taken.back().getOperands()));
  }
}

/// Moves all of `body` into its first branch on a column, and so on within
/// that.
static void branchFirst(Block &body) {
  auto branches = body.getOps<graph::IfOp>();
  auto found = llvm::find_if(
      branches, [](graph::IfOp each) { return !each.getPredicate(); });
  if (found == branches.end())
    return;
  graph::IfOp first = *found;

  // Rows are put in place only outside a branch.
  SmallVector<Operation *> puts;
  SmallVector<OpOperand *> uses;
  for (OpOperand *use : llvm::make_pointer_range(body.back().getOpOperands())) {
    while (auto put = use->get().getDefiningOp<graph::PutRowsOp>()) {
      if (!put->hasOneUse() || put->getBlock() != &body)
        break;
      put->remove();
      puts.push_back(put);
      uses.push_back(&put.getPieceMutable());
      use = &put.getWholeMutable();
    }
    if (use->getOwner() == &body.back() || !isa<BlockArgument>(use->get()))
      uses.push_back(use);
  }
  auto yielded =
      llvm::map_to_vector(uses, [](OpOperand *use) { return use->get(); });

  OpBuilder builder(first.getContext());
  auto branch =
      graph::IfOp::create(builder, first.getLoc(), TypeRange(yielded),
                          *first.getColumn(), first.getElseSteps().value_or(0));
  for (unsigned side : {0, 1}) {
    IRMapping values;
    Block *taken = builder.createBlock(&branch->getRegion(side));
    cloneSide(builder, body, *first.getColumn(), side, values);
    graph::YieldOp::create(builder, first.getLoc(), lookUp(values, yielded));
    branchFirst(*taken);
  }
  for (auto [use, result] : llvm::zip(uses, branch.getResults()))
    use->set(result);
  while (&body.front() != &body.back())
    body.back().getPrevNode()->erase();
  builder.setInsertionPointToStart(&body);
  builder.insert(branch);
  for (Operation *put : llvm::reverse(puts))
    builder.insert(put);
}

/// The column that holds the step's index, which is 0 only in the first.
static std::optional<int64_t> findStepColumn(graph::LoopOp loop) {
  Block &row = loop.getTable().getDefiningOp()->getRegion(0).front();
  for (OpOperand &column : row.back().getOpOperands())
    if (auto cast = column.get().getDefiningOp<arith::SIToFPOp>();
        cast && cast.getIn() == row.getArgument(0))
      return column.getOperandNumber();
  return std::nullopt;
}

namespace {
/// A step in two parts, of which the late one runs in the next turn of the
/// loop. What no carried value affects is computed in each that needs it.
class Skew {
public:
  Skew(graph::LoopOp loop, const StageMap &stages, int64_t stageCount)
      : loop(loop), body(loop.getBody().front()) {
    findMicroBatches();
    llvm::SetVector<Value> staged;
    for (dist::StageOp op : body.getOps<dist::StageOp>())
      if (batches.contains(op.getResult(0)))
        staged.insert(batches.getLeaderValue(op.getResult(0)));
    DenseMap<Value, int64_t> edges;
    for (auto [index, batch] : llvm::enumerate(staged))
      edges[batch] = index * stageCount / staged.size();

    auto isLate = [&](Value value) { return late.contains(value); };
    for (Operation &op : body.without_terminator()) {
      if (!batches.contains(op.getResult(0)))
        continue;
      int64_t edge = edges.lookup(batches.getLeaderValue(op.getResult(0)));
      if ((edge > 0 && stages.get(op.getResult(0)) >= edge) ||
          llvm::any_of(op.getOperands(), isLate))
        late.insert(op.getResult(0));
    }
    for (Operation &op : body)
      if (&op == &body.back() || isLate(op.getResult(0)))
        for (Value operand : op.getOperands())
          if (batches.contains(operand) && !isLate(operand))
            leftOver.insert(operand);
    leftOver.insert(loop.getRow());
  }

  void apply(int64_t stepColumn) {
    if (late.empty())
      return;
    OpBuilder builder(loop);
    graph::GraphBuilder b(builder, loop.getLoc());
    auto types = llvm::to_vector(TypeRange(leftOver.getArrayRef()));
    auto skewed = b.create<graph::LoopOp>(
        types, loop.getTable(), llvm::map_to_vector(leftOver, [&](Value like) {
          return b.splat(builder.getZeroAttr(elementOf(like)), shapeOf(like));
        }));
    loop->replaceAllUsesWith(buildLate(builder, skewed.getResults()));

    Block *turn = builder.createBlock(&skewed.getBody());
    Value row = turn->addArgument(loop.getRow().getType(), b.loc);
    turn->addArguments(types, SmallVector<Location>(types.size(), b.loc));
    auto branch = b.create<graph::IfOp>(types, stepColumn, 1);
    b.create<graph::YieldOp>(branch.getResults());
    builder.createBlock(&branch.getThenBody());
    b.create<graph::YieldOp>(
        buildEarly(builder, row, buildLate(builder, skewed.getCarried())));
    builder.createBlock(&branch.getElseBody());
    b.create<graph::YieldOp>(buildEarly(builder, row, loop.getInits()));
    loop.erase();
  }

private:
  /// Micro-batches have nothing in common that a carried value affects.
  void findMicroBatches() {
    for (Value carried : loop.getCarried())
      batches.insert(carried);
    for (Operation &op : body.without_terminator())
      for (Value operand : op.getOperands())
        if (batches.contains(operand))
          batches.unionSets(operand, op.getResult(0));
    for (auto [carried, next] :
         llvm::zip(loop.getCarried(), body.back().getOperands()))
      if (batches.contains(next))
        batches.unionSets(carried, next);
  }

  /// Clones the ops that lead from `given` to `wanted`.
  SmallVector<Value> build(OpBuilder &builder, IRMapping &given,
                           ValueRange wanted) {
    DenseSet<Value> needed(wanted.begin(), wanted.end());
    SmallVector<Operation *> ops;
    for (Operation &op : llvm::reverse(body.without_terminator())) {
      if (!needed.contains(op.getResult(0)) || given.contains(op.getResult(0)))
        continue;
      needed.insert_range(op.getOperands());
      ops.push_back(&op);
    }
    for (Operation *op : llvm::reverse(ops))
      builder.clone(*op, given);
    return lookUp(given, wanted);
  }

  SmallVector<Value> buildEarly(OpBuilder &builder, Value row,
                                ValueRange carried) {
    IRMapping given;
    given.map(loop.getRow(), row);
    given.map(loop.getCarried(), carried);
    return build(builder, given, leftOver.getArrayRef());
  }

  SmallVector<Value> buildLate(OpBuilder &builder, ValueRange left) {
    IRMapping given;
    given.map(leftOver.getArrayRef(), left);
    return build(builder, given, body.back().getOperands());
  }

  graph::LoopOp loop;
  Block &body;
  llvm::EquivalenceClasses<Value> batches;
  DenseSet<Value> late;
  /// What the late part needs of the early one.
  llvm::SetVector<Value> leftOver;
};

struct StreamStages : suffuse::impl::StreamStagesPassBase<StreamStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dist::PipelineOp pipeline = dist::findPipeline(module);
    if (!pipeline)
      return markAllAnalysesPreserved();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    int64_t positions = mesh.getSize(mesh.findAxes(pipeline.getAxisAttr()));
    if (positions == 1)
      return module.walk([](dist::StageOp op) {
        op->replaceAllUsesWith(op.getInputs());
        op.erase();
      });

    module.walk([&](graph::LoopOp loop) {
      if (!hasStages(loop))
        return;
      branchFirst(loop.getBody().front());
      if (pipeline.isV())
        skew(loop, positions);
    });
  }

  /// Only a step that does nothing but compute its next state.
  void skew(graph::LoopOp loop, int64_t positions) {
    int64_t stageCount = 0;
    for (Operation &op : loop.getBody().front().without_terminator()) {
      if (!isPure(&op) || op.getNumResults() != 1 || op.getNumRegions() > 0 ||
          isa<graph::PutRowsOp>(op))
        return;
      if (auto entry = dyn_cast<dist::StageOp>(op))
        stageCount = std::max<int64_t>(stageCount, entry.getStage() + 1);
    }
    std::optional<int64_t> stepColumn = findStepColumn(loop);
    if (stageCount > positions && stepColumn)
      Skew(loop, StageMap(getOperation()), stageCount).apply(*stepColumn);
  }
};
} // namespace
