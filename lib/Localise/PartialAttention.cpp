//===- PartialAttention.cpp - Attention over some of the keys -------------===//

#include "lib/Localise/PartialAttention.h"

using namespace suffuse;
using namespace suffuse::graph;

Value suffuse::isHidden(GraphBuilder &b, Value score) {
  return b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, score,
                                 b.constant(-INFINITY, score));
}

Value suffuse::replaceWhere(GraphBuilder &b, Value condition, double number,
                            Value value) {
  Value spread = b.spread(condition, shapeOf(value));
  return b.create<arith::SelectOp>(spread, b.constant(number, value), value);
}

Value suffuse::subtractScores(GraphBuilder &b, Value from, Value score) {
  Value areEqual =
      b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, from, score);
  return replaceWhere(b, areEqual, 0, b.sub(from, score));
}

/// Gives both the larger of their offsets.
static void shareOffset(GraphBuilder &b, PartialAttention &first,
                        PartialAttention &second) {
  if (!first.offset && !second.offset)
    return;
  for (PartialAttention *each : {&first, &second})
    if (!each->offset)
      each->offset = replaceWhere(b, isHidden(b, each->logSumExp), -INFINITY,
                                  b.constant(0, each->logSumExp));
  Value larger = b.create<arith::MaximumFOp>(first.offset, second.offset);
  for (PartialAttention *each : {&first, &second}) {
    each->logSumExp =
        b.add(each->logSumExp, subtractScores(b, each->offset, larger));
    each->offset = larger;
  }
}

PartialAttention suffuse::merge(GraphBuilder &b, PartialAttention before,
                                PartialAttention next) {
  shareOffset(b, before, next);
  Value largest = b.create<arith::MaximumFOp>(before.logSumExp, next.logSumExp);
  Value isBlind = isHidden(b, largest);
  Value origin = replaceWhere(b, isBlind, 0, largest);
  Value old = b.create<math::ExpOp>(b.sub(before.logSumExp, origin));
  Value fresh = b.create<math::ExpOp>(b.sub(next.logSumExp, origin));
  Value total = b.add(old, fresh);
  auto weigh = [&](Value result, Value weight) {
    Value share = replaceWhere(b, isBlind, 0, b.div(weight, total));
    share = b.spread(share, shapeOf(result));
    return b.mul(b.widen(result), share);
  };
  Value kept = weigh(before.result, old);
  return {b.add(kept, weigh(next.result, fresh)),
          b.add(origin, b.create<math::LogOp>(total)), before.offset,
          before.turns + 1};
}
