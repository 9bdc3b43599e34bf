//===- Problem.cpp - A function as decisions about layouts ----------------===//

#include "lib/Infer/Problem.h"

using namespace suffuse;

namespace {
class NodeFinder {
public:
  NodeFinder(func::FuncOp function, const dist::MeshInfo &mesh) : mesh(mesh) {
    size_t states = 0;
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      states += function.getArgAttr(i, graph::stateAttrName) != nullptr;
    MutableArrayRef<OpOperand> results =
        function.front().back().getOpOperands();
    // A state keeps one layout from call to call.
    for (auto [argument, next] :
         llvm::zip(function.getArguments().take_back(states),
                   results.take_back(states)))
      tie(&next, argument);
    for (BlockArgument argument : function.getArguments().drop_back(states)) {
      tie({}, argument).role = Node::Argument;
      pin(function.getArgAttrOfType<dist::LayoutAttr>(argument.getArgNumber(),
                                                      dist::layoutAttrName));
    }
    visit(function.front());
    for (OpOperand &result : results.drop_back(states)) {
      tie(&result, {});
      pin(function.getResultAttrOfType<dist::LayoutAttr>(
          result.getOperandNumber(), dist::layoutAttrName));
    }
  }

  std::vector<Node> nodes;

private:
  void visit(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
        visit(loop);
      } else if (isa<RegionBranchOpInterface>(op)) {
        visitBranches(op);
      } else if (auto constrain = dyn_cast<dist::ConstrainOp>(op)) {
        tie(&op.getOpOperand(0), constrain.getResult());
        pin(constrain.getLayout());
        nodes.back().isOpen = constrain.getOpen();
        // Loading a weight in any cuts is free, and a fused one needs segments.
        nodes.back().hasFreeCuts =
            !constrain.getOpen() &&
            constrain.getInput().getDefiningOp<graph::WeightOp>() &&
            llvm::all_of(constrain.getLayout().getDims(),
                         [](dist::SplitAttr split) {
                           return split.getShards().empty();
                         });
      } else {
        visit(op);
      }
    }
  }

  /// A carried value keeps one layout. One that only collects pieces comes
  /// after the body, when it is known how they lie.
  void visit(LoopLikeOpInterface loop) {
    auto tieCarried = [&](bool collects) {
      for (auto [init, next, result, carried] :
           llvm::zip(loop.getInitsMutable(), *loop.getYieldedValuesMutable(),
                     loop->getResults(), loop.getRegionIterArgs()))
        if (static_cast<bool>(next.get().getDefiningOp<graph::PutRowsOp>()) ==
            collects)
          tie({&init, &next}, {result, carried});
    };
    Block &body = loop.getLoopRegions().front()->front();
    for (Value row : body.getArguments().drop_back(loop->getNumResults()))
      replicate({}, row);
    tieCarried(/*collects=*/false);
    visit(body);
    tieCarried(/*collects=*/true);
  }

  /// All sides give a result in one layout.
  void visitBranches(Operation &op) {
    for (OpOperand &predicate : op.getOpOperands())
      replicate(&predicate, {});
    for (Region &side : op.getRegions())
      visit(side.front());
    for (OpResult result : op.getResults()) {
      SmallVector<OpOperand *> yielded;
      for (Region &side : op.getRegions())
        yielded.push_back(
            &side.front().back().getOpOperand(result.getResultNumber()));
      tie(yielded, result);
    }
  }

  void visit(Operation &op) {
    auto operands =
        llvm::to_vector(llvm::make_pointer_range(op.getOpOperands()));
    if (std::optional<Rule> rule = getRule(&op)) {
      nodes.push_back({operands, op.getResults(), std::move(*rule),
                       isa<graph::WeightOp>(op) ? Node::Weight : Node::Op});
      return;
    }
    for (OpOperand *operand : operands)
      if (isa<RankedTensorType>(operand->get().getType()))
        replicate(operand, {});
    for (Value result : op.getResults())
      if (isa<RankedTensorType>(result.getType()))
        replicate({}, result);
  }

  /// Adds a node that gives all these one layout.
  Node &tie(ArrayRef<OpOperand *> operands, ArrayRef<Value> results) {
    Type type = (results.empty() ? operands[0]->get() : results[0]).getType();
    return nodes.emplace_back(
        Node{llvm::to_vector(operands), llvm::to_vector(results),
             Rule::elementwise(SmallVector<Type>(operands.size(), type),
                               SmallVector<Type>(results.size(), type))});
  }

  /// These two fix the layout of the last tie.
  void pin(dist::LayoutAttr layout) {
    if (layout)
      pin(Node::Written,
          mesh.resolve(layout, shapeOf(nodes.back().getValue(0))));
  }
  void pin(Node::Role role, const dist::Layout &layout) {
    Node &node = nodes.back();
    node.role = role;
    node.types.assign(node.rule.tensors.size(),
                      mesh.getType(layout, elementOf(node.getValue(0))));
  }

  void replicate(ArrayRef<OpOperand *> operands, ArrayRef<Value> results) {
    Value value = tie(operands, results).getValue(0);
    pin(Node::Replicated, {Sharding::replicated(shapeOf(value))});
  }

  const dist::MeshInfo &mesh;
};
} // namespace

std::vector<Node> suffuse::findNodes(func::FuncOp function,
                                     const dist::MeshInfo &mesh) {
  return std::move(NodeFinder(function, mesh).nodes);
}

double suffuse::countRepeats(Value value) {
  double repeats = 1;
  for (auto loop = value.getParentRegion()->getParentOfType<graph::LoopOp>();
       loop; loop = loop->getParentOfType<graph::LoopOp>())
    repeats *= loop.getTable().getDefiningOp<graph::TableOp>().getSteps();
  return repeats;
}
