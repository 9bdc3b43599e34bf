//===- PlaceStages.cpp - Puts each op at the position of its stage --------===//
//
// Inference has left everything replicated along the pipeline's axis.
//
//  1. Working back from the results, find where each value is wanted. One that
//     has a stage is made there and sent on. Any other is made wherever it is
//     wanted, which is why a rank has only its own stages' weights.
//  2. Write the function again, with a copy of each op for each such position.
//
// A loop carries a copy of its state for each position that reads it. So the
// last stage sends the next latents to the first as soon as it has them, and
// not when the next step begins.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/StageMap.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Passes.h"

#include <fmt/format.h>

#include <map>
#include <set>

namespace suffuse {
#define GEN_PASS_DEF_PLACESTAGESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// In place of a position: all of them, as for the inputs of a table.
static constexpr int64_t everywhere = -1;

/// A carried value is made together with the loop's result.
static Value getMaker(Value value) {
  auto carried = dyn_cast<BlockArgument>(value);
  if (!carried || carried.getArgNumber() == 0)
    return value;
  auto loop = dyn_cast<graph::LoopOp>(carried.getOwner()->getParentOp());
  return loop ? loop.getResult(carried.getArgNumber() - 1) : value;
}

namespace {
/// Where each value is made, and where it is sent.
class ValuePositions {
public:
  ValuePositions(func::FuncOp function, dist::PipelineOp pipeline,
                 int64_t positions)
      : stages(function), pipeline(pipeline), positions(positions) {
    for (OpOperand &result : function.front().back().getOpOperands())
      pending.push_back({&result, getHome(result.get()).value_or(0)});
    function.walk([&](Operation *op) {
      if (isa<graph::TableOp, graph::PreviewOp>(op))
        run(op, everywhere);
      else if (isa<graph::IfOp>(op))
        for (OpOperand &predicate : op->getOpOperands())
          pending.push_back({&predicate, everywhere});
      else if (op->getNumResults() == 0 && op->getNumRegions() == 0 &&
               !op->hasTrait<OpTrait::IsTerminator>())
        run(op, getPosition(stages.get(op).value_or(0)));
    });
    while (!pending.empty()) {
      auto [use, position] = pending.pop_back_val();
      want(*use, position);
    }
  }

  std::optional<int64_t> getHome(Value value) const {
    std::optional<int64_t> stage = stages.get(value);
    return stage ? getPosition(*stage) : stage;
  }

  const StageMap stages;
  /// Of the ops that run whole at a position, which loops and branches do not.
  DenseMap<Operation *, std::set<int64_t>> runs;
  DenseMap<Value, std::set<int64_t>> made;
  /// For each position that a value is sent to, an op that wants it there.
  DenseMap<Value, std::map<int64_t, Operation *>> sent;

private:
  int64_t getPosition(int64_t stage) const {
    return dist::PipelineOp(pipeline).getPosition(stage, positions);
  }

  void want(OpOperand &use, int64_t position) {
    Value value = use.get();
    if (!isa<RankedTensorType>(value.getType()))
      return;
    int64_t source = getHome(value).value_or(position);
    if (isAtHand(value, position))
      source = position;
    if (source != position)
      sent[value].try_emplace(position, use.getOwner());
    make(getMaker(value), source);
  }

  /// A branch sends its results from within, and a loop may carry a copy.
  bool isAtHand(Value value, int64_t position) const {
    auto loop = value.getDefiningOp<graph::LoopOp>();
    if (!loop)
      return value.getDefiningOp<graph::IfOp>() != nullptr;
    size_t index = cast<OpResult>(value).getResultNumber();
    return llvm::any_of(loop.getCarried()[index].getUsers(),
                        [&](Operation *user) {
                          return isa<dist::StageOp>(user) &&
                                 getHome(user->getResult(0)) == position;
                        });
  }

  void make(Value value, int64_t position) {
    Operation *op = value.getDefiningOp();
    if (!made[value].insert(position).second || !op)
      return;
    if (op->getNumRegions() == 0)
      return run(op, position);
    size_t index = cast<OpResult>(value).getResultNumber();
    for (Region &region : op->getRegions())
      pending.push_back({&region.front().back().getOpOperand(index), position});
    if (auto loop = dyn_cast<graph::LoopOp>(op))
      pending.push_back({&loop.getInitsMutable()[index], position});
  }

  void run(Operation *op, int64_t position) {
    if (runs[op].insert(position).second)
      for (OpOperand &use : op->getOpOperands())
        pending.push_back({&use, position});
  }

  dist::PipelineOp pipeline;
  int64_t positions;
  SmallVector<std::pair<OpOperand *, int64_t>> pending;
};

class Placer {
public:
  Placer(func::FuncOp function, dist::PipelineOp pipeline,
         const dist::MeshInfo &mesh)
      : mesh(mesh), axis(mesh.findAxes(pipeline.getAxisAttr()).front()),
        plan(function, pipeline, mesh.getSizes()[axis]),
        builder(function.getContext()) {}

  void rewrite(func::FuncOp function) {
    Block &old = function.front();
    Block *block = builder.createBlock(&function.getBody());
    for (BlockArgument argument : old.getArguments())
      bindShared(argument,
                 block->addArgument(argument.getType(), argument.getLoc()));
    build(old);
    auto results = llvm::map_to_vector(old.back().getOperands(), [&](Value v) {
      return get(v, plan.getHome(v).value_or(0));
    });
    func::ReturnOp::create(builder, old.back().getLoc(), results);
    function.setType(
        builder.getFunctionType(block->getArgumentTypes(), TypeRange(results)));
    old.dropAllDefinedValueUses();
    old.erase();
  }

private:
  Type getType(Type type, int64_t position) {
    if (position == everywhere || !isa<RankedTensorType>(type))
      return type;
    Type &placed = types[{type, position}];
    if (!placed) {
      dist::Layout layout = mesh.resolve(type);
      layout.rootAxes.insert(llvm::lower_bound(layout.rootAxes, axis), axis);
      layout.rootPosition = mesh.getPosition(
          mesh.move(mesh.getRanks().front(), {&axis, 1}, position),
          layout.rootAxes);
      placed = mesh.getType(layout, cast<ShapedType>(type).getElementType());
    }
    return placed;
  }

  Value get(Value old, int64_t position) const {
    return copies.at(
        {old, isa<RankedTensorType>(old.getType()) ? position : everywhere});
  }

  Value move(Value from, Type to, Location loc, StringRef reason) {
    std::string name =
        dist::getMoveName(mesh, mesh.resolve(from.getType()), mesh.resolve(to));
    return builder
        .create(loc, builder.getStringAttr(name), from, to,
                builder.getNamedAttr("reason", builder.getStringAttr(reason)))
        ->getResult(0);
  }

  /// An input or a row, which every rank has.
  void bindShared(Value old, Value shared) {
    for (int64_t position : plan.made.lookup(old))
      copies[{old, position}] =
          position == everywhere
              ? shared
              : move(shared, getType(old.getType(), position), old.getLoc(),
                     "a stage reads it");
  }

  std::string explain(Value value, Operation *user) const {
    int64_t from = *plan.stages.get(value);
    if (auto entry = dyn_cast<dist::StageOp>(user))
      return fmt::format("stage {} passes {} to stage {}", from,
                         entry.getValueName(0), entry.getStage());
    return fmt::format("stage {} passes {}", from,
                       isa<graph::TableOp>(user)     ? "the times to all"
                       : isa<graph::IfOp>(user)      ? "the predicate to all"
                       : isa<graph::PreviewOp>(user) ? "a preview to all"
                       : isa<graph::LoopOp>(user)
                           ? "the state to the first step"
                           : "the state to the next step");
  }

  void build(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (isa<RegionBranchOpInterface>(op))
        buildControl(&op);
      for (int64_t position : plan.runs.lookup(&op))
        buildCopy(&op, position);
      for (Value result : op.getResults())
        for (auto [position, user] : plan.sent.lookup(result))
          copies[{result, position}] =
              move(get(result, *plan.getHome(result)),
                   getType(result.getType(), position), user->getLoc(),
                   explain(result, user));
    }
  }

  void buildCopy(Operation *op, int64_t position) {
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value value) { return get(value, position); });
    if (isa<dist::StageOp>(op)) {
      copies[{op->getResult(0), position}] = operands.front();
      return;
    }
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    for (auto [old, result] : llvm::zip(op->getResults(), copy->getResults())) {
      result.setType(getType(old.getType(), position));
      copies[{old, position}] = result;
    }
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                .reshape(typeOf(constant)));
  }

  void buildControl(Operation *op) {
    SmallVector<std::pair<size_t, int64_t>> results;
    for (OpResult result : op->getResults())
      for (int64_t position : plan.made.lookup(result))
        results.push_back({result.getResultNumber(), position});

    OperationState state(op->getLoc(), op->getName());
    state.addAttributes(op->getAttrs());
    auto loop = dyn_cast<graph::LoopOp>(op);
    if (!loop)
      for (Value predicate : op->getOperands())
        state.addOperands(get(predicate, everywhere));
    for (Region &old : op->getRegions()) {
      OpBuilder::InsertionGuard guard(builder);
      Block *block = builder.createBlock(state.addRegion());
      if (loop) {
        state.addOperands(get(loop.getTable(), everywhere));
        bindShared(loop.getRow(),
                   block->addArgument(loop.getRow().getType(), state.location));
        for (auto [index, position] : results) {
          Value init = get(loop.getInits()[index], position);
          state.addOperands(init);
          copies[{loop.getCarried()[index], position}] =
              block->addArgument(init.getType(), state.location);
        }
      }
      build(old.front());
      Operation &yield = old.front().back();
      graph::YieldOp::create(
          builder, yield.getLoc(), llvm::map_to_vector(results, [&](auto each) {
            return get(yield.getOperand(each.first), each.second);
          }));
    }
    for (auto [index, position] : results)
      state.addTypes(getType(op->getResult(index).getType(), position));
    for (auto [each, result] :
         llvm::zip(results, builder.create(state)->getResults()))
      copies[{op->getResult(each.first), each.second}] = result;
  }

  const dist::MeshInfo &mesh;
  int64_t axis;
  const ValuePositions plan;
  OpBuilder builder;
  DenseMap<std::pair<Type, int64_t>, Type> types;
  DenseMap<std::pair<Value, int64_t>, Value> copies;
};

struct PlaceStages : suffuse::impl::PlaceStagesPassBase<PlaceStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (dist::PipelineOp pipeline = dist::findPipeline(module))
      for (func::FuncOp function : module.getOps<func::FuncOp>())
        if (hasStages(function))
          Placer(function, pipeline, dist::MeshInfo::of(module))
              .rewrite(function);
  }
};
} // namespace
