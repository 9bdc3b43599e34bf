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

#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace suffuse {
#define GEN_PASS_DEF_ORDERPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;
using plan::getOrder;
using plan::setOrder;

static Dims getRowMajor(Value value) { return dimRange(0, rankOf(value)); }

static bool hasOrder(Value value, ArrayRef<int64_t> order) {
  return plan::isSameOrder(shapeOf(value), getOrder(value), order);
}

/// Sorts the result's groups as the input's are. If each group lies together in
/// memory, the reshape then moves nothing.
static Dims getReshapedOrder(ReshapeOp op) {
  Dims strides = plan::getStrides(op.getInput());
  SmallVector<ReshapeGroup> groups = getReshapeGroups(op);
  llvm::stable_sort(groups, [&](const ReshapeGroup &a, const ReshapeGroup &b) {
    return strides[a.input.back()] > strides[b.input.back()];
  });
  Dims sorted;
  for (const ReshapeGroup &group : groups)
    sorted.append(group.result);
  if (llvm::is_sorted(sorted))
    return getRowMajor(op);
  Dims order = otherDims(rankOf(op), sorted);
  order.append(sorted);
  return order;
}

namespace {
class Orderer {
public:
  explicit Orderer(bool filtersChannelsLast)
      : filtersChannelsLast(filtersChannelsLast) {}

  void visit(Block &block) {
    for (Operation &op : block)
      TypeSwitch<Operation *>(&op)
          .Case<BroadcastOp, TransposeOp, ReshapeOp, ReduceOp, ConvOp, MatmulOp,
                GatherOp, ScatterOp, AttentionOp, LoopOp, IfOp, PutRowsOp,
                CheckOp, dist::ExchangeOp, dist::WriteOp>(
              [&](auto concrete) { visit(concrete); })
          .Default([&](Operation *) {
            if (isElementwise(&op) || isSplat(&op) ||
                isa<IotaOp, SliceOp, ResizeOp, ReverseOp, ConcatOp>(op))
              followOperands(&op);
          });
  }

private:
  /// A library's order wins over row-major, since more of its calls are likely.
  void followOperands(Operation *op) {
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
  void settle(Value value, ArrayRef<int64_t> order) {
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

  Dims getSettledOrder(Value value) {
    settle(value, getRowMajor(value));
    return getOrder(value);
  }

  void require(OpOperand &use, ArrayRef<int64_t> order) {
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

  void visit(BroadcastOp op) {
    if (enlarges(op) || free.contains(op.getInput())) {
      free.insert(op);
      return;
    }
    Dims order = otherDims(rankOf(op), op.getDims());
    order.append(pick(op.getDims(), getOrder(op.getInput())));
    setOrder(op, hasOrder(op, order) ? getRowMajor(op) : order);
  }

  void visit(TransposeOp op) {
    Dims order;
    for (int64_t dim : getSettledOrder(op.getInput()))
      order.push_back(llvm::find(op.getDims(), dim) - op.getDims().begin());
    setOrder(op, order);
  }

  void visit(ReshapeOp op) {
    if (free.contains(op.getInput()))
      free.insert(op);
    else
      setOrder(op, getReshapedOrder(op));
  }

  void visit(ReduceOp op) {
    setOrder(op, plan::dropDims(getSettledOrder(op.getInput()), op.getDims()));
  }

  void visit(ConvOp op) {
    require(op.getInputMutable(), plan::getChannelsLast(rankOf(op)));
    require(op.getFilterMutable(), filtersChannelsLast
                                       ? plan::getChannelsLast(rankOf(op))
                                       : getRowMajor(op));
    setOrder(op, plan::getChannelsLast(rankOf(op)));
  }

  /// The library reads a transposed matrix as it lies, unless its rows have to
  /// be joined with the batch.
  void visit(MatmulOp op) {
    for (OpOperand &use : op->getOpOperands()) {
      Dims transposed = getRowMajor(use.get());
      std::swap(transposed.end()[-1], transposed.end()[-2]);
      if (rankOf(use.get()) > rankOf(op.getRhs()) ||
          !hasOrder(use.get(), transposed))
        require(use, getRowMajor(use.get()));
      free.erase(use.get());
    }
  }

  void visit(GatherOp op) {
    Dims order = getSettledOrder(op.getInput());
    if (op.getAlong() || rankOf(op.getIndices()) == 1)
      setOrder(op, order);
  }

  /// Heads and tokens may lie in either order, so splitting heads is no copy.
  void visit(AttentionOp op) {
    for (OpOperand &use : op->getOpOperands())
      if (getSettledOrder(use.get()).back() != rankOf(use.get()) - 1)
        require(use, getRowMajor(use.get()));
    // Queries of depth 1 may have that dimension anywhere.
    Dims order = getOrder(op.getQuery());
    llvm::erase(order, 3);
    order.push_back(3);
    setOrder(op, order);
  }

  void visit(LoopOp op) {
    // A splat of its own can be filled in where the loop carries it.
    for (OpOperand &init : op.getInitsMutable())
      if (Operation *splat = init.get().getDefiningOp(); isSplat(splat))
        init.set(OpBuilder(op).clone(*splat)->getResult(0));
    for (auto [init, result] : llvm::zip(op.getInits(), op.getResults()))
      setOrder(result, getSettledOrder(init));
    visit(op.getBody().front());
    requireResultOrders(op, op.getBody().front());
  }

  void visit(IfOp op) {
    Block &first = op.getThenBody().front();
    visit(first);
    for (auto [yielded, result] :
         llvm::zip(first.back().getOperands(), op.getResults()))
      setOrder(result, getSettledOrder(yielded));
    visit(op.getElseBody().front());
    requireResultOrders(op, op.getElseBody().front());
  }

  void requireResultOrders(Operation *op, Block &block) {
    for (auto [use, result] :
         llvm::zip(block.back().getOpOperands(), op->getResults()))
      require(use, getOrder(result));
  }

  void requireRowMajor(Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      require(use, getRowMajor(use.get()));
  }

  void visit(ScatterOp op) { requireRowMajor(op); }
  void visit(PutRowsOp op) { requireRowMajor(op); }
  void visit(CheckOp op) { requireRowMajor(op); }

  /// A rank that only receives takes the order of one that has sent.
  void visit(dist::ExchangeOp op) {
    if (op.getInput())
      sentOrders[op.getRouteAttr()] = getSettledOrder(op.getInput());
    if (auto sent = sentOrders.find(op.getRouteAttr());
        op.getResult() && sent != sentOrders.end())
      setOrder(op.getResult(), sent->second);
  }

  void visit(dist::WriteOp op) { requireRowMajor(op); }

  bool filtersChannelsLast;
  DenseSet<Value> free;
  DenseMap<Attribute, Dims> sentOrders;
  DenseMap<std::pair<Value, Attribute>, Value> reorders;
};

struct Order : suffuse::impl::OrderPassBase<Order> {
  using Base::Base;

  void runOnOperation() override {
    Orderer orderer(filtersChannelsLast);
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      orderer.visit(function.front());
  }
};
} // namespace
