//===- OrderRules.cpp - The orders in memory that each op wants -----------===//

#include "lib/OpInterfaces.h"
#include "lib/Order/OrderChooser.h"

using namespace suffuse;
using namespace suffuse::graph;
using plan::getOrder;
using plan::setOrder;

/// Row-major, from outside the function.
static void choose(OneOf<WeightOp, SeedOp, FirstRowsOp, dist::RankValueOp> auto,
                   OrderChooser &) {}

static void choose(dist::ReadOp op, OrderChooser &chooser) {
  if (auto saved = chooser.savedOrders.find(op.getPortAttr());
      saved != chooser.savedOrders.end() && saved->second)
    setOrder(op, *saved->second);
}

/// A saved value stays as it lies on the first rank that has it.
static void choose(dist::WriteOp op, OrderChooser &chooser) {
  auto saved = chooser.savedOrders.find(op.getPortAttr());
  if (saved == chooser.savedOrders.end())
    return chooser.requireRowMajor(op);
  if (!saved->second)
    saved->second = chooser.getSettledOrder(op.getValue());
  chooser.require(op.getValueMutable(), *saved->second);
}

static void choose(
    OneOf<ScatterOp, NormOp, MomentsOp, DigitSumsOp, FromDigitsOp, TakeRowsOp,
          PutRowsOp, CheckOp, PreviewOp, AttentionGradOp> auto op,
    OrderChooser &chooser) {
  chooser.requireRowMajor(op);
}

static void
choose(OneOf<IotaOp, SliceOp, ResizeOp, ReverseOp, ConcatOp> auto op,
       OrderChooser &chooser) {
  chooser.followOperands(op);
}

static void choose(arith::ConstantOp op, OrderChooser &chooser) {
  if (isSplat(op))
    chooser.free.insert(op);
}

/// Sorts the result's groups as the input's are. If each group lies together in
/// memory, the reshape then moves nothing.
static Dims getReshapedOrder(ReshapeOp op) {
  Dims strides = plan::getStrides(op.getInput());
  SmallVector<ReshapeGroup> groups = getReshapeGroups(op);
  llvm::stable_sort(groups, [&](const ReshapeGroup &a, const ReshapeGroup &b) {
    return strides[a.input.front()] > strides[b.input.front()];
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

static void choose(BroadcastOp op, OrderChooser &chooser) {
  if (enlarges(op) || chooser.free.contains(op.getInput())) {
    chooser.free.insert(op);
    return;
  }
  Dims order = otherDims(rankOf(op), op.getDims());
  order.append(pick(op.getDims(), getOrder(op.getInput())));
  setOrder(op, hasOrder(op, order) ? getRowMajor(op) : order);
}

static void choose(TransposeOp op, OrderChooser &chooser) {
  Dims order;
  for (int64_t dim : chooser.getSettledOrder(op.getInput()))
    order.push_back(llvm::find(op.getDims(), dim) - op.getDims().begin());
  setOrder(op, order);
}

static void choose(ReshapeOp op, OrderChooser &chooser) {
  if (chooser.free.contains(op.getInput()))
    chooser.free.insert(op);
  else
    setOrder(op, getReshapedOrder(op));
}

static void choose(ReduceOp op, OrderChooser &chooser) {
  setOrder(
      op, plan::dropDims(chooser.getSettledOrder(op.getInput()), op.getDims()));
}

static void choose(ConvOp op, OrderChooser &chooser) {
  chooser.require(op.getInputMutable(), plan::getChannelsLast(rankOf(op)));
  chooser.require(op.getFilterMutable(),
                  TargetAttr::of(op).needsFiltersChannelsLast()
                      ? plan::getChannelsLast(rankOf(op))
                      : getRowMajor(op));
  setOrder(op, plan::getChannelsLast(rankOf(op)));
}

static void choose(ConvFilterGradOp op, OrderChooser &chooser) {
  for (OpOperand &use : op->getOpOperands())
    chooser.require(use, plan::getChannelsLast(rankOf(op)));
  setOrder(op, plan::getChannelsLast(rankOf(op)));
}

/// The library reads a transposed matrix as it lies, unless its rows have to
/// be joined with the batch. Our own kernels read along the summed dimension,
/// and so does the library in fp8.
static void choose(MatmulOp op, OrderChooser &chooser) {
  bool readsAlongSums = isExact(op) || isFloat8(elementOf(op.getLhs()));
  for (OpOperand &use : op->getOpOperands()) {
    Dims transposed = getRowMajor(use.get());
    std::swap(transposed.end()[-1], transposed.end()[-2]);
    bool isLhs = &use == &op.getLhsMutable();
    if (readsAlongSums && !isLhs && TargetAttr::of(op).isCuda())
      chooser.require(use, transposed);
    else if (rankOf(use.get()) > rankOf(op.getRhs()) ||
             (readsAlongSums && isLhs) || !hasOrder(use.get(), transposed))
      chooser.require(use, getRowMajor(use.get()));
    chooser.free.erase(use.get());
  }
}

static void choose(GatherOp op, OrderChooser &chooser) {
  Dims order = chooser.getSettledOrder(op.getInput());
  if (op.getAlong() || rankOf(op.getIndices()) == 1)
    setOrder(op, order);
}

/// Heads and tokens may lie in either order, so splitting heads is no copy.
/// Each of the first `count` results lies as the operand of its number.
static void chooseForHeads(Operation *op, unsigned count,
                           OrderChooser &chooser) {
  for (OpOperand &use : op->getOpOperands())
    if (chooser.getSettledOrder(use.get()).back() != rankOf(use.get()) - 1)
      chooser.require(use, getRowMajor(use.get()));
  for (OpResult result : op->getResults().take_front(count)) {
    // A depth of 1 may be anywhere.
    Dims order = getOrder(op->getOperand(result.getResultNumber()));
    llvm::erase(order, 3);
    order.push_back(3);
    setOrder(result, order);
  }
}

static void choose(OneOf<AttentionOp, plan::AttendOp> auto op,
                   OrderChooser &chooser) {
  chooseForHeads(op, 1, chooser);
}

static void choose(plan::AttendGradOp op, OrderChooser &chooser) {
  for (OpOperand &use : op.getLogSumExpMutable())
    chooser.require(use, getRowMajor(use.get()));
  chooseForHeads(op, 3, chooser);
}

static void choose(plan::AliasOp op, OrderChooser &chooser) {
  setOrder(op, chooser.getSettledOrder(op.getInput()));
}

/// A rank that only receives takes the order of one that has sent.
static void choose(dist::ExchangeOp op, OrderChooser &chooser) {
  if (op.getInput())
    chooser.sentOrders[op.getRouteAttr()] =
        chooser.getSettledOrder(op.getInput());
  if (auto sent = chooser.sentOrders.find(op.getRouteAttr());
      op.getResult() && sent != chooser.sentOrders.end())
    setOrder(op.getResult(), sent->second);
}

namespace {
template <typename OpTy>
struct OrderModel
    : MemoryOrderOpInterface::ExternalModel<OrderModel<OpTy>, OpTy> {
  void chooseOrders(Operation *op, OrderChooser &chooser) const {
    choose(cast<OpTy>(op), chooser);
  }
};

struct ElementwiseOrderModel
    : MemoryOrderOpInterface::FallbackModel<ElementwiseOrderModel> {
  void chooseOrders(Operation *op, OrderChooser &chooser) const {
    chooser.followOperands(op);
  }
};
} // namespace

void suffuse::attachMemoryOrders(MLIRContext &context) {
  attachToGraphOps<OrderModel>(context);
  attachTo<OrderModel, arith::ConstantOp, dist::ReadOp, dist::WriteOp,
           dist::RankValueOp, dist::ExchangeOp, plan::AliasOp, plan::AttendOp,
           plan::AttendGradOp>(context);
  attachToElementwiseOps<ElementwiseOrderModel>(context);
}
