//===- Anchors.cpp - The values that are computed only once ---------------===//
//
// A reduction or a product is an anchor, and so is what a gather reads from, a
// product reads more than once, or an op outside kernels uses. A filter that is
// only widened is none. A view, an iota
// or a splat is otherwise free. A computed value becomes one when computing it
// in place would repeat work: it is used from several sites, from another
// block, or through a view that enlarges it. Concats count as computed, since
// each use of one reads all its inputs.
//
// A "site" is where a chain of elementwise ops ends. In silu(x) = x / (1 +
// e^-x), x has two users but one site, so it is computed once without being an
// anchor.
//
// A value that only ever stays the same along a long run of memory, such as a
// coefficient of each sample, is no anchor either: it is computed once for the
// run, which costs less than a kernel of its own.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/Anchors.h"

#include "mlir/IR/Iterators.h"

using namespace suffuse;

static constexpr int64_t longRun = 16;
/// Kernels are built by recursion.
static constexpr int64_t maxDepth = 128;

/// Whether `op` is one instruction on one buffer, like `1 + scale`, besides
/// views and casts. It then costs no more to repeat than to load.
static bool isTrivial(Operation *op) {
  int64_t bytes = getElementBytes(elementOf(op->getResult(0)));
  for (int64_t instructions = 0;;) {
    auto operands =
        llvm::filter_to_vector(op->getOperands(), [](Value operand) {
          return !graph::isSplat(operand.getDefiningOp());
        });
    if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp>(op))
      ++instructions;
    else if (!isa<arith::ExtFOp, arith::TruncFOp, graph::ReshapeOp,
                  graph::SliceOp>(op))
      return false;
    if (instructions > 1 || operands.size() != 1)
      return false;
    op = operands.front().getDefiningOp();
    if (!isFusible(op))
      return getElementBytes(elementOf(operands.front())) <= bytes;
  }
}

/// Whether computing `op` twice is worse than storing it. Widening would store
/// twice the bytes of its operand.
static bool isWork(Operation *op) {
  return isa<graph::GatherOp, graph::ConcatOp>(op) ||
         (graph::isElementwise(op) &&
          !isa<arith::ExtFOp, arith::BitcastOp>(op) && !isTrivial(op));
}

/// Whether `filter` is a narrower tensor, widened and perhaps scaled. Reading
/// that takes a product less time than reading wide elements.
static bool isWidened(Value filter) {
  int64_t bytes = getElementBytes(elementOf(filter));
  for (Value source = filter;;) {
    Operation *op = source.getDefiningOp();
    auto isSpread = [](Value factor) {
      return graph::isSplat(factor.getDefiningOp()) ||
             factor.getDefiningOp<graph::BroadcastOp>();
    };
    if (isa_and_nonnull<arith::MulFOp, arith::DivFOp>(op) &&
        llvm::any_of(op->getOperands(), isSpread))
      source = op->getOperand(isSpread(op->getOperand(0)));
    else if (isa_and_nonnull<arith::ExtFOp, arith::TruncFOp, arith::SIToFPOp,
                             graph::TransposeOp, graph::ReshapeOp,
                             graph::SliceOp>(op))
      source = op->getOperand(0);
    else
      return !isFusible(op) && getElementBytes(elementOf(source)) < bytes;
  }
}

static bool needsMemory(OpOperand &use) {
  Operation *user = use.getOwner();
  // A long join goes level by level, or each element would try all inputs.
  if (auto part = use.get().getDefiningOp<graph::ConcatOp>();
      part && isa<graph::ConcatOp>(user))
    return part.getInputs().size() == graph::maxJoined;
  if (auto product = dyn_cast<plan::ProductOp>(user))
    return &use == &product.getInputMutable()
               ? product.rereadsInput()
               : use.get() != product.getPlainFilter() || !isWidened(use.get());
  return !isFusible(user) ||
         (isa<graph::GatherOp>(user) && use.getOperandNumber() == 0);
}

/// Whether a broadcast repeats each element along a long run of memory.
static bool spreadsAlongRuns(graph::BroadcastOp op) {
  Dims varying;
  for (auto [extent, dim] : llvm::zip(shapeOf(op.getInput()), op.getDims()))
    if (extent != 1)
      varying.push_back(dim);
  Dims strides = plan::getStrides(op);
  return llvm::all_of(varying,
                      [&](int64_t dim) { return strides[dim] >= longRun; });
}

namespace {
/// How a value that is no anchor gets used.
struct Demand {
  Operation *site = nullptr;
  bool repeats = false;
  bool isSpread = true;
  int64_t depth = 0;
};
} // namespace

bool Anchors::isKeptApart(Operation *op) const {
  return isa<FloatType>(elementOf(op->getResult(0))) && !graph::isSplat(op) &&
         !llvm::all_of(op->getUsers(), [&](Operation *user) {
           return mayMeet(op->getLoc(), user->getLoc());
         });
}

Anchors::Anchors(Operation *function, bool byLocation)
    : byLocation(byLocation) {
  DenseMap<Operation *, Demand> demands;
  function->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (!isFusible(op))
      return;
    Demand demand;
    bool isAnchor = isa<graph::ReduceOp, plan::ProductOp>(op) ||
                    llvm::any_of(op->getUses(), needsMemory) || isKeptApart(op);
    for (Operation *user : op->getUsers()) {
      if (isAnchor)
        break;
      Demand use{user, false, false};
      if (!contains(user->getResult(0))) {
        Demand next = demands.lookup(user);
        auto broadcast = dyn_cast<graph::BroadcastOp>(user);
        use.isSpread = next.isSpread || (broadcast && graph::enlarges(user) &&
                                         spreadsAlongRuns(broadcast));
        use.repeats = next.repeats;
        demand.depth = std::max(demand.depth, next.depth + 1);
        if (graph::isElementwise(user))
          use.site = next.site;
      }
      use.repeats |=
          !isa<graph::ConcatOp, plan::ProductOp>(user) && graph::enlarges(user);
      bool isElsewhere = user->getBlock() != op->getBlock();
      demand.repeats |= use.repeats || isElsewhere ||
                        (demand.site && demand.site != use.site);
      demand.isSpread &= use.isSpread && !isElsewhere;
      demand.site = use.site;
    }
    if (isAnchor || (isWork(op) && ((demand.repeats && !demand.isSpread) ||
                                    demand.depth > maxDepth)))
      anchors.insert(op->getResult(0));
    else
      demands[op] = demand;
  });
}

SmallVector<Anchors::Read> Anchors::getReads(Value anchor,
                                             const IndexSpace &space,
                                             ArrayRef<AffineExpr> index) const {
  SmallVector<Read> reads;
  if (auto product = anchor.getDefiningOp<plan::ProductOp>()) {
    for (Value operand : product->getOperands()) {
      IndexSpace inner(space.context, shapeOf(operand));
      if (isLeaf(operand))
        reads.push_back({operand});
      else
        reads.append(getReads(operand, inner, inner.getPoint()));
    }
    for (Read &read : reads)
      read.offset = AffineExpr();
    return reads;
  }
  DenseSet<std::pair<Value, AffineMap>> seen;
  SmallVector<std::pair<Value, Index>> pending = {{anchor, Index(index)}};
  while (!pending.empty()) {
    auto [value, at] = pending.pop_back_val();
    if (!seen.insert({value, asKey(at, space)}).second)
      continue;
    if (value != anchor && isLeaf(value)) {
      reads.push_back({value, space.getOffset(value, at), at});
      continue;
    }
    auto gather = value.getDefiningOp<graph::GatherOp>();
    for (OpOperand &operand : value.getDefiningOp()->getOpOperands()) {
      if (gather && &operand == &gather.getInputMutable())
        reads.push_back({operand.get(), AffineExpr()});
      else
        pending.push_back({operand.get(), space.getOperandIndex(operand, at)});
    }
  }
  return reads;
}
