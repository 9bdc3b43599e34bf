//===- Infer.cpp - Gives every tensor a layout ----------------------------===//
//
//  1. Copy what is free to compute for each use, so that it never travels.
//  2. Describe the function as nodes, and let the solver choose.
//  3. Write the layouts into the types, with a reshard wherever two differ.
//
// A reshard follows the value's definition, so that it runs no more often than
// the value changes, and consumers that need the same layout share it.
//
//===----------------------------------------------------------------------===//

#include "lib/Infer/Solver.h"
#include "lib/Passes.h"

#include "mlir/IR/Iterators.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_INFERPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static void copyFreeOpsForEachUse(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (!isa<graph::BroadcastOp, graph::IotaOp>(op) && !graph::isSplat(op))
      return;
    OpBuilder builder(op);
    while (!op->use_empty() && !op->hasOneUse())
      op->use_begin()->set(builder.clone(*op)->getResult(0));
  });
}

namespace {
class NodeBuilder {
public:
  NodeBuilder(func::FuncOp function, const dist::MeshInfo &mesh) : mesh(mesh) {
    for (BlockArgument argument : function.getArguments())
      tie({}, argument,
          function.getArgAttrOfType<dist::LayoutAttr>(argument.getArgNumber(),
                                                      dist::layoutAttrName));
    visit(function.front());
    for (OpOperand &result : function.front().getTerminator()->getOpOperands())
      tie(&result, {},
          function.getResultAttrOfType<dist::LayoutAttr>(
              result.getOperandNumber(), dist::layoutAttrName));
  }

  std::vector<Node> nodes;

private:
  void visit(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (auto loop = dyn_cast<graph::LoopOp>(op))
        visit(loop);
      else if (auto branch = dyn_cast<graph::IfOp>(op))
        visit(branch);
      else if (auto constrain = dyn_cast<dist::ConstrainOp>(op))
        tie(&op.getOpOperand(0), constrain.getResult(), constrain.getLayout());
      else
        visit(op);
    }
  }

  /// A carried value keeps one layout.
  void visit(graph::LoopOp loop) {
    replicate({}, loop.getRow());
    for (auto [init, next, result, carried] :
         llvm::zip(loop.getInitsMutable(), loop.getYield()->getOpOperands(),
                   loop.getResults(), loop.getCarried()))
      tie({&init, &next}, {result, carried});
    visit(loop.getBody().front());
  }

  void visit(graph::IfOp branch) {
    Block &first = branch.getThenBody().front();
    Block &second = branch.getElseBody().front();
    visit(first);
    visit(second);
    for (auto [a, b, result] :
         llvm::zip(first.back().getOpOperands(), second.back().getOpOperands(),
                   branch.getResults()))
      tie({&a, &b}, result);
  }

  void visit(Operation &op) {
    auto operands =
        llvm::to_vector(llvm::make_pointer_range(op.getOpOperands()));
    if (std::optional<Rule> rule = getRule(&op)) {
      nodes.push_back({operands, op.getResults(), std::move(rule)});
      return;
    }
    for (OpOperand *operand : operands)
      if (isa<RankedTensorType>(operand->get().getType()))
        replicate(operand, {});
    for (Value result : op.getResults())
      if (isa<RankedTensorType>(result.getType()))
        replicate({}, result);
  }

  /// Gives all these one layout, which is `pinned` unless that is null.
  void tie(ArrayRef<OpOperand *> operands, ArrayRef<Value> results,
           dist::LayoutAttr pinned = {}) {
    Node &node = nodes.emplace_back(
        Node{llvm::to_vector(operands), llvm::to_vector(results)});
    Value value = getAny(operands, results);
    Type type = pinned ? mesh.getType(mesh.resolve(pinned, shapeOf(value)),
                                      elementOf(value))
                       : value.getType();
    node.operandTypes.assign(operands.size(), type);
    node.resultTypes.assign(results.size(), type);
    if (!pinned)
      node.rule = Rule::elementwise(node.operandTypes, node.resultTypes);
  }

  void replicate(ArrayRef<OpOperand *> operands, ArrayRef<Value> results) {
    Value value = getAny(operands, results);
    RankedTensorType type =
        mesh.getType({Sharding::replicated(shapeOf(value))}, elementOf(value));
    tie(operands, results, cast<dist::LayoutAttr>(type.getEncoding()));
  }

  static Value getAny(ArrayRef<OpOperand *> operands, ArrayRef<Value> results) {
    return results.empty() ? operands.front()->get() : results.front();
  }

  const dist::MeshInfo &mesh;
};
} // namespace

static std::string explain(OpOperand &use, const dist::Layout &from,
                           const dist::Layout &to) {
  auto nameOf = [](Operation *op) {
    return op->getName().getStringRef().str();
  };
  if (from.isPartial())
    return "each rank holds a term of the result";
  if (isa<dist::ConstrainOp, func::ReturnOp>(use.getOwner()))
    return "the program pins this layout";
  for (auto [before, after, extent] : llvm::zip(from.dims, to.dims, to.shape))
    if (before.axes == after.axes && !dist::tiles(after, extent))
      return fmt::format("{} reads beyond its shard", nameOf(use.getOwner()));
  return fmt::format("operand {} of {} needs this layout",
                     use.getOperandNumber(), nameOf(use.getOwner()));
}

static void writeLayouts(ArrayRef<Node> nodes, const dist::MeshInfo &mesh) {
  for (const Node &node : nodes) {
    for (auto [result, type] : llvm::zip(node.results, node.resultTypes)) {
      Value(result).setType(type);
      if (auto constant = result.getDefiningOp<arith::ConstantOp>())
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .reshape(cast<ShapedType>(type)));
    }
  }

  DenseMap<std::pair<Value, Type>, Value> reshards;
  for (const Node &node : nodes) {
    for (auto [use, type] : llvm::zip(node.operands, node.operandTypes)) {
      Value value = use->get();
      if (value.getType() == type)
        continue;
      Value &reshard = reshards[{value, type}];
      if (!reshard) {
        OpBuilder builder(value.getContext());
        builder.setInsertionPointAfterValue(value);
        dist::Layout from = mesh.resolve(value.getType());
        reshard = dist::ReshardOp::create(
            builder,
            from.isPartial() ? value.getLoc() : use->getOwner()->getLoc(), type,
            value,
            builder.getStringAttr(explain(*use, from, mesh.resolve(type))));
      }
      use->set(reshard);
    }
  }
}

/// The types now say all that the constraints did.
static void dropConstraints(func::FuncOp function) {
  function.walk([](dist::ConstrainOp op) {
    op.replaceAllUsesWith(op.getInput());
    op.erase();
  });
  auto name = StringAttr::get(function.getContext(), dist::layoutAttrName);
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    function.removeArgAttr(i, name);
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    function.removeResultAttr(i, name);
  function.setType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(),
      function.front().getTerminator()->getOperandTypes()));
}

namespace {
struct Infer : suffuse::impl::InferPassBase<Infer> {
  void runOnOperation() override {
    if (!llvm::hasSingleElement(getOperation().getOps<dist::MeshOp>())) {
      getOperation().emitError("expected one mesh; run dist-resize-mesh first");
      return signalPassFailure();
    }
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      copyFreeOpsForEachUse(function);
      NodeBuilder builder(function, mesh);
      solveLayouts(builder.nodes, mesh);
      writeLayouts(builder.nodes, mesh);
      dropConstraints(function);
    }
  }
};
} // namespace
