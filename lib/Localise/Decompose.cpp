//===- Decompose.cpp - Spells out norms and exact sums --------------------===//
//
// Norms stay whole until layouts are settled. Here they become reductions and
// elementwise ops, in one of two ways:
//
//  - A row that fits in cache is read once for its mean and again for its
//    centred squares, in f32. Fusion puts all passes over a row in one kernel.
//  - Anything larger is read once, summing values and squares in f64. The 29
//    extra bits keep the cancellation below the data's own rounding while the
//    mean is under about a million deviations.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/Digits.h"
#include "lib/OpInterfaces.h"
#include "lib/Passes.h"
#include "lib/Simplify/Moments.h"

namespace suffuse {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static Value decompose(GraphBuilder &b, OneOf<MomentsOp, ReduceOp> auto op) {
  return spellOutMoments(b, op);
}

static Value decompose(GraphBuilder &b, NormOp op) {
  Rows rows(b, op);
  Value x = b.widen(op.getInput());
  ArrayRef<int64_t> shape = shapeOf(x);
  bool isRms = op.getKind() == NormKind::Rms;
  bool isGroup = op.getKind() == NormKind::Group;

  bool isShortRow = !op.getMoments() && rows.fitInCache();
  // Each sweep for digits needs another before it, so two sums share theirs.
  bool takesDigits = isShortRow && isExact(op) && TargetAttr::of(op).isCuda();
  Value meanSquare;
  if (isShortRow && !takesDigits) {
    if (!isRms)
      x = b.sub(x, rows.spread(rows.mean(x)));
    meanSquare = rows.mean(b.mul(x, x));
    if (!isRms) {
      // What rounding left of the mean, which a small spread would magnify.
      Value rest = rows.mean(x);
      x = b.sub(x, rows.spread(rest));
      meanSquare = atLeastZero(b, b.sub(meanSquare, b.mul(rest, rest)));
    }
  } else {
    Moments moments = op.getMoments() ? Moments::unstack(b, op.getMoments())
                                      : rows.getMoments(op.getInput());
    meanSquare = b.div(moments.centredSquares, moments.count);
    if (!isRms) {
      Value mean = rows.toLeading(moments.mean);
      Value rounded = b.cast(mean, elementOf(x));
      x = b.sub(x, b.spread(rounded, shape));
      if (takesDigits) {
        Value rest = b.sub(mean, b.cast(rounded, elementOf(mean)));
        x = b.sub(x, b.spread(b.cast(rest, elementOf(x)), shape));
      }
    }
  }
  Value inverse = b.create<math::RsqrtOp>(
      b.add(meanSquare, b.constant(op.getEps().convertToDouble(), meanSquare)));
  Value scale = b.cast(rows.toLeading(inverse), elementOf(x));
  x = b.mul(x, b.spread(scale, shape));

  Dims affineDims =
      isGroup ? Dims{1} : dimRange(rankOf(x) - op.getCount(), rankOf(x));
  if (Value weight = op.getWeight())
    x = b.mul(x, b.broadcast(b.widen(weight), shape, affineDims));
  if (Value bias = op.getBias())
    x = b.add(x, b.broadcast(b.widen(bias), shape, affineDims));
  return x;
}

namespace {
struct Decompose : suffuse::impl::DecomposePassBase<Decompose> {
  void runOnOperation() override {
    replaceEach<MomentsOp, ReduceOp, NormOp>(
        getOperation(),
        [](GraphBuilder &b, auto op) { return decompose(b, op); });
    spellOutDigits(getOperation());
  }
};
} // namespace
