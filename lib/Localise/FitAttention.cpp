//===- FitAttention.cpp - Attention for a GPU's tensor cores --------------===//
//
// cuDNN has no way to take up the state of an earlier turn of a ring, and loses
// its best engine if the result is f32. So each turn gives a narrow result with
// the log-sum-exp of its scores, and elementwise ops merge those in f32.
//
// It also does not promise anything for a query that sees no key, so such
// queries are found from the mask and given their zeros afterwards.
//
// Masks often hide keys by a huge finite number. Where they so hide all of a
// query's keys, a log-sum-exp in f32 would lose the sum. So that number is
// taken out of the mask, and travels beside the log-sum-exp.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/LibraryAttention.h"
#include "lib/Localise/PartialAttention.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_FITATTENTIONPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static constexpr int64_t keyDim = 3;
/// One kernel merges so many turns, whose results wait in memory until then.
static constexpr int64_t turnsOfMerge = 4;
/// From the first of these on, a mask's value costs a log-sum-exp digits that
/// the result has. From the second on, adding it in f32 leaves nothing of a
/// score, so all keys weigh the same.
static constexpr double hugeMask = 0x1p12, absorbingMask = 0x1p28;

static bool isDeep(AttentionOp op) {
  return std::max(shapeOf(op.getKey()).back(), shapeOf(op.getValue()).back()) >
         plan::AttendOp::maxDepth;
}

/// For each query, whether the mask hides all the keys that it could see.
static Value findBlindQueries(GraphBuilder &b, AttentionOp op) {
  ArrayRef<int64_t> rows = shapeOf(op.getQuery()).drop_back();
  Value mask = op.getMask();
  Value key = b.iota(shapeOf(mask), {0, 0, 0, 1});
  Value never = b.constant(maxElements, key);
  Value first = b.reduce(
      Reduction::Min, b.create<arith::SelectOp>(isHidden(b, mask), never, key),
      keyDim);
  first = b.spread(first, rows);
  Value last = op.getUpto() ? b.iota(rows, {0, 0, 1})
                            : b.constant(maxElements - 1, first);
  return b.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, first, last);
}

/// An exchange may hide where a mask comes from, so what is known of it depends
/// on the mesh.
static bool mayHaveHugeMask(AttentionOp op) {
  return op.getMask() && (isExact(op) || mayBeHuge(op.getMask()));
}

static bool goesToLibrary(AttentionOp op) {
  return suitsLibrary(op) && !isExact(op);
}

static Value isAtLeast(GraphBuilder &b, Value value, double magnitude) {
  return b.create<arith::CmpFOp>(arith::CmpFPredicate::OGE,
                                 b.create<math::AbsFOp>(value),
                                 b.constant(magnitude, value));
}

/// Takes the largest value out of each row of `mask` where it is huge, and
/// gives that for each query.
static Value takeOffset(GraphBuilder &b, Value &query, Value &mask) {
  Value largest = b.reduce(Reduction::Max, b.widen(mask), keyDim);
  Value offset = b.create<arith::SelectOp>(isAtLeast(b, largest, hugeMask),
                                           largest, b.constant(0, largest));
  mask =
      b.cast(subtractScores(b, b.widen(mask), b.spread(offset, shapeOf(mask))),
             elementOf(mask));
  offset = b.spread(offset, shapeOf(query).drop_back());
  query = replaceWhere(b, isAtLeast(b, offset, absorbingMask), 0, query);
  return offset;
}

static bool isTurnOfRing(AttentionOp op) {
  return op.getState() || op.getUnfinished();
}

/// An unfinished one gives its state to a backward pass.
static bool isLastTurn(AttentionOp op) {
  return llvm::none_of(op->getUsers(), llvm::IsaPred<AttentionOp>) ||
         !op.getUnfinished();
}

/// The total makes up for what adding the offset rounds away.
static Value buildState(GraphBuilder &b, const PartialAttention &partial) {
  Value sums = b.widen(partial.result), origin = partial.logSumExp;
  Value total = b.constant(1, origin);
  if (partial.offset) {
    origin = b.add(partial.offset, partial.logSumExp);
    Value rest = subtractScores(b, partial.logSumExp,
                                subtractScores(b, origin, partial.offset));
    total =
        replaceWhere(b, isHidden(b, origin), 1, b.create<math::ExpOp>(rest));
    sums = b.mul(sums, b.spread(total, shapeOf(sums)));
  }
  return b.concat({sums, b.stack({origin, total})}, 3);
}

static PartialAttention attend(GraphBuilder &b, AttentionOp op) {
  Dims shape(shapeOf(op.getQuery()));
  shape.back() = shapeOf(op.getValue()).back();
  Type logSumExp;
  if (isTurnOfRing(op))
    logSumExp = RankedTensorType::get(ArrayRef(shape).drop_back(),
                                      b.builder.getF32Type());
  Value query = op.getQuery(), mask = op.getMask(), offset;
  if (mayHaveHugeMask(op) && !op.getUpto() && (logSumExp || goesToLibrary(op)))
    offset = takeOffset(b, query, mask);
  if (mask && goesToLibrary(op))
    mask = alignRows(b, mask);
  auto attend = b.create<plan::AttendOp>(
      typeOf(query).clone(shape), logSumExp, query, op.getKey(), op.getValue(),
      mask, isCausal(op.getUpto()) ? Value() : op.getUpto(),
      isCausal(op.getUpto()), op.getScale(), goesToLibrary(op),
      /*fallback=*/nullptr);
  PartialAttention partial{attend.getResult(), attend.getLogSumExp(), offset};
  if (!offset && !(attend.getLibrary() && mask))
    return partial;
  Value isBlind = offset ? isHidden(b, offset) : findBlindQueries(b, op);
  partial.result = replaceWhere(b, isBlind, 0, partial.result);
  if (logSumExp)
    partial.logSumExp = replaceWhere(b, isBlind, -INFINITY, partial.logSumExp);
  return partial;
}

/// With last keys as well as a mask, each query would need a mask of its own
/// for its offset. Such a ring keeps the kernel that carries its state.
static bool mustCarryState(AttentionOp op) {
  while (op.getState())
    op = op.getState().getDefiningOp<AttentionOp>();
  for (; isTurnOfRing(op); op = cast<AttentionOp>(*op->user_begin())) {
    if (op.getUpto() && mayHaveHugeMask(op))
      return true;
    if (isLastTurn(op))
      break;
  }
  return false;
}

namespace {
struct FitAttention : suffuse::impl::FitAttentionPassBase<FitAttention> {
  void runOnOperation() override {
    if (!TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    SmallVector<AttentionOp> ops;
    getOperation().walk([&](AttentionOp op) {
      if (isDeep(op) ||
          (isNarrowFloat(elementOf(op.getQuery())) && !mustCarryState(op)))
        ops.push_back(op);
    });

    DenseMap<Value, PartialAttention> states;
    for (AttentionOp op : ops) {
      OpBuilder builder(op);
      GraphBuilder b(builder, op.getLoc());
      PartialAttention partial =
          isDeep(op) ? attendByScores(b, op) : attend(b, op);
      if (op.getState())
        partial = merge(b, states.at(op.getState()), partial);
      if (isLastTurn(op)) {
        op.replaceAllUsesWith(op.getUnfinished()
                                  ? buildState(b, partial)
                                  : b.cast(partial.result, elementOf(op)));
        continue;
      }
      if (partial.turns % turnsOfMerge == 0)
        for (Value *value :
             {&partial.result, &partial.logSumExp, &partial.offset})
          if (*value)
            *value = b.create<plan::AliasOp>(value->getType(), *value, 0);
      states[op] = partial;
    }
    for (AttentionOp op : llvm::reverse(ops))
      op.erase();
  }
};
} // namespace
