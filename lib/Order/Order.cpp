//===- Order.cpp - Each value's order of dimensions in memory -------------===//
//
// Ports are row-major and convolutions want channels last. Everything between
// them follows its operands, so that a network of convolutions, norms and
// activations changes order once on the way in and once on the way out.
//
// A value that is computed from no memory, such as a broadcast or noise, is
// "free": it takes the order of its first consumer. Where an op needs another
// order than its operand has, it gets a `plan.reorder`, which fusion folds into
// the producer's kernel if it can.
//
//===----------------------------------------------------------------------===//

#include "lib/OpInterfaces.h"
#include "lib/Order/OrderChooser.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_ORDERPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;
using plan::getOrder;
using plan::setOrder;

void OrderChooser::visit(Block &block) {
  for (Operation &op : block) {
    if (auto ordered = dyn_cast<MemoryOrderOpInterface>(op))
      ordered.chooseOrders(*this);
    else if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
      visitLoop(loop);
    else if (isa<RegionBranchOpInterface>(op))
      visitBranches(&op);
  }
}

/// A library's order wins over row-major, since more of its calls are likely.
void OrderChooser::followOperands(Operation *op) {
  Value leader;
  for (Value operand : op->getOperands())
    if (!free.contains(operand) &&
        (!leader || (hasOrder(leader, getRowMajor(leader)) &&
                     !llvm::is_sorted(getOrder(operand)))))
      leader = operand;
  free.insert(op->getResult(0));
  if (leader)
    settle(op->getResult(0), getOrder(leader));
}

/// Fixes the order of `value`, if it is free, and of what it is made from.
void OrderChooser::settle(Value value, ArrayRef<int64_t> order) {
  for (SmallVector<Value> pending = {value}; !pending.empty();) {
    Value next = pending.pop_back_val();
    if (!free.erase(next))
      continue;
    setOrder(next, order);
    Operation *op = next.getDefiningOp();
    if (isElementwise(op) || isa<ConcatOp>(op))
      llvm::append_range(pending, op->getOperands());
  }
}

Dims OrderChooser::getSettledOrder(Value value) {
  settle(value, getRowMajor(value));
  return getOrder(value);
}

void OrderChooser::require(OpOperand &use, ArrayRef<int64_t> order) {
  Value value = use.get();
  settle(value, order);
  if (hasOrder(value, order))
    return;
  // Reordering before an exchange lets the producer write in place.
  auto exchange = value.getDefiningOp<dist::ExchangeOp>();
  if (exchange && value.hasOneUse()) {
    setOrder(value, order);
    for (OpOperand &input : exchange->getOpOperands())
      require(input, order);
    return;
  }
  // Beside the definition, it runs no more often than the value changes.
  OpBuilder builder(value.getContext());
  Value &reordered = reorders[{value, builder.getDenseI64ArrayAttr(order)}];
  if (!reordered) {
    builder.setInsertionPointAfterValue(value);
    reordered =
        plan::ReorderOp::create(builder, use.getOwner()->getLoc(), value);
    setOrder(reordered, order);
  }
  use.set(reordered);
}

void OrderChooser::requireResultOrders(Operation *op, Block &block) {
  for (auto [use, result] :
       llvm::zip(block.back().getOpOperands(), op->getResults()))
    require(use, getOrder(result));
}

void OrderChooser::requireRowMajor(Operation *op) {
  for (OpOperand &use : op->getOpOperands())
    require(use, getRowMajor(use.get()));
}

void OrderChooser::visitLoop(LoopLikeOpInterface loop) {
  // A splat of its own can be filled in where the loop carries it.
  for (OpOperand &init : loop.getInitsMutable())
    if (Operation *splat = init.get().getDefiningOp(); isSplat(splat))
      init.set(OpBuilder(loop).clone(*splat)->getResult(0));
  for (auto [init, result] : llvm::zip(loop.getInits(), loop->getResults()))
    setOrder(result, getSettledOrder(init));
  Block &body = loop.getLoopRegions().front()->front();
  visit(body);
  requireResultOrders(loop, body);
}

/// The first side decides.
void OrderChooser::visitBranches(Operation *op) {
  Block &first = op->getRegion(0).front();
  visit(first);
  for (auto [yielded, result] :
       llvm::zip(first.back().getOperands(), op->getResults()))
    setOrder(result, getSettledOrder(yielded));
  for (Region &side : op->getRegions().drop_front()) {
    visit(side.front());
    requireResultOrders(op, side.front());
  }
}

namespace {
struct Order : suffuse::impl::OrderPassBase<Order> {
  void runOnOperation() override {
    if (failed(requireOfEachOp(getOperation(), "rule for its memory order",
                               llvm::IsaPred<MemoryOrderOpInterface>)))
      return signalPassFailure();
    OrderChooser chooser;
    for (dist::SavedOp saved : getOperation().getOps<dist::SavedOp>())
      chooser.savedOrders.try_emplace(SymbolRefAttr::get(saved));
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      chooser.visit(function.front());
  }
};
} // namespace
