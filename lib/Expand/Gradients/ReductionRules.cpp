//===- ReductionRules.cpp - Derivatives of reductions and norms -----------===//
//
// A norm's derivative is sums and elementwise work. Over a split dimension
// those sums are partial like any others, so it needs no op and no rule of its
// own.
//
//===----------------------------------------------------------------------===//

#include "dialects/Plan/Plan.h"
#include "lib/Expand/Gradients/Pullback.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace suffuse;
using namespace suffuse::graph;

/// Equal extremes share the cotangent evenly.
static bool pullBack(ReduceOp op, Pullback &back) {
  if (mergesLists(op.getKind()))
    return false;
  GraphBuilder &b = back.b;
  Value input = op.getInput();
  auto restore = [&](Value reduced) {
    return b.broadcast(reduced, shapeOf(input),
                       otherDims(rankOf(input), op.getDims()));
  };
  back.give(input, [&] {
    if (op.getKind() == Reduction::Sum)
      return restore(back.cotangent);
    Value isExtreme = b.create<arith::UIToFPOp>(
        input.getType(),
        b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, input, restore(op)));
    Value ties = b.reduce(Reduction::Sum, isExtreme, op.getDims());
    return b.mul(isExtreme, restore(b.div(back.getWide(op), ties)));
  });
  return true;
}

static Value invertDeviation(GraphBuilder &b, NormOp op, Value meanSquare) {
  Value eps = b.constant(op.getEps().convertToDouble(), meanSquare);
  return b.create<math::RsqrtOp>(b.add(meanSquare, eps));
}

/// The mean and the inverse deviation, in f64, from the moments that the
/// forward pass takes anyway.
static std::pair<Value, Value> getStatistics(NormOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value &moments = back.residuals.moments[op];
  if (!moments) {
    OpBuilder::InsertionGuard guard(b.builder);
    b.builder.setInsertionPoint(op);
    moments = b.create<MomentsOp>(
        RankedTensorType::get(
            getMomentsShape(op.getKind(), op.getCount(), shapeOf(op)),
            b.builder.getF64Type()),
        op.getKind(), op.getCount(), op.getInput());
  }
  int64_t last = rankOf(moments) - 1;
  Value count = b.take(moments, last, 0), mean = b.take(moments, last, 1);
  return {mean, invertDeviation(b, op, b.div(b.take(moments, last, 2), count))};
}

/// A row that fits in cache has its statistics taken again.
static void pullBackRows(NormOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value x = b.widen(op.getInput()), g = back.getWide(op);
  ArrayRef<int64_t> shape = shapeOf(x);
  Dims dims = dimRange(rankOf(x) - op.getCount(), rankOf(x));
  int64_t size = product(pick(shape, dims));
  bool isCentred = op.getKind() == NormKind::Layer;
  auto mean = [&](Value value) {
    Value sums = b.reduce(Reduction::Sum, value, dims);
    return b.div(sums, b.constant(size, sums));
  };
  auto spread = [&](Value ofRows) {
    return b.spread(b.cast(ofRows, elementOf(x)), shape);
  };

  Value inverse;
  if (size > plan::maxSweptPoints) {
    Value centre;
    std::tie(centre, inverse) = getStatistics(op, back);
    x = isCentred ? b.sub(x, spread(centre)) : x;
  } else {
    x = isCentred ? b.sub(x, spread(mean(x))) : x;
    inverse = invertDeviation(b, op, mean(b.mul(x, x)));
  }
  Value normalised = b.mul(x, spread(inverse));

  back.give(op.getInput(), [&] {
    Value rest = g;
    if (Value weight = op.getWeight())
      rest = b.mul(g, b.broadcast(b.widen(weight), shape, dims));
    Value along = b.mul(normalised, spread(mean(b.mul(rest, normalised))));
    rest = isCentred ? b.sub(rest, spread(mean(rest))) : rest;
    rest = b.sub(rest, along);
    return b.mul(rest, spread(inverse));
  });
  Dims rows = dimRange(0, dims.front());
  back.give(op.getWeight(), [&] {
    return b.reduce(Reduction::Sum, b.mul(g, normalised), rows);
  });
  back.give(op.getBias(), [&] { return b.reduce(Reduction::Sum, g, rows); });
}

/// One pass takes two sums for each channel, and another applies three factors
/// that follow from them.
static void pullBackGroups(NormOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value x = b.widen(op.getInput()), g = back.getWide(op);
  ArrayRef<int64_t> shape = shapeOf(x), channels = shape.take_front(2);
  int64_t groups = op.getCount();
  Dims grouped = {shape[0], groups, shape[1] / groups};
  auto toChannels = [&](Value ofGroups) {
    return b.reshape(b.spread(b.cast(ofGroups, elementOf(x)), grouped),
                     channels);
  };
  auto [centre, ofGroups] = getStatistics(op, back);
  Value inverse = toChannels(ofGroups);
  Value centred = b.sub(x, b.spread(toChannels(centre), shape));
  Dims space = dimRange(2, rankOf(x));
  Value sums = b.reduce(Reduction::Sum, g, space);
  Value along =
      b.mul(b.reduce(Reduction::Sum, b.mul(g, centred), space), inverse);

  back.give(op.getInput(), [&] {
    Value gain = op.getWeight()
                     ? b.broadcast(b.widen(op.getWeight()), channels, 1)
                     : b.constant(1, sums);
    auto mean = [&](Value ofChannels) {
      Value total = b.reduce(Reduction::Sum,
                             b.reshape(b.mul(ofChannels, gain), grouped), 2);
      int64_t size = countOf(x) / countOf(total);
      return b.mul(toChannels(b.div(total, b.constant(size, total))), inverse);
    };
    Value rest = b.mul(g, b.spread(b.mul(gain, inverse), shape));
    rest = b.sub(rest, b.spread(mean(sums), shape));
    return b.sub(rest,
                 b.mul(centred, b.spread(b.mul(mean(along), inverse), shape)));
  });
  back.give(op.getWeight(), [&] { return b.reduce(Reduction::Sum, along, 0); });
  back.give(op.getBias(), [&] { return b.reduce(Reduction::Sum, sums, 0); });
}

bool suffuse::pullBackReduction(Operation *op, Pullback &back) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return pullBack(reduce, back);
  auto norm = dyn_cast<NormOp>(op);
  if (!norm || norm.getMoments())
    return false;
  if (norm.getKind() == NormKind::Group)
    pullBackGroups(norm, back);
  else
    pullBackRows(norm, back);
  return true;
}
