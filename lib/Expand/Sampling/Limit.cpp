//===- Limit.cpp - Clipping and dynamic thresholding ----------------------===//
//
// Thresholding needs a quantile of each sample, whose elements may lie on many
// ranks. Floats that are not negative have the order of their bits, so those
// of the quantile are found a few at a time, by counting the elements below
// each candidate. The ranks exchange only counts, and the result is exact.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/Loop.h"

using namespace suffuse;

/// More would take fewer collectives, and exponentially more comparisons.
static constexpr int64_t bitsOfRound = 4;

/// How many elements are true, along the dimensions from `first` on.
static Value countTrue(graph::GraphBuilder &b, Value flags, int64_t first) {
  Value ones = b.create<arith::ExtUIOp>(
      typeOf(flags).clone(b.builder.getI64Type()), flags);
  return b.reduce(graph::Reduction::Sum, ones, dimRange(first, rankOf(flags)));
}

static Value isAtMost(graph::GraphBuilder &b, Value counts, int64_t most) {
  return b.create<arith::CmpIOp>(arith::CmpIPredicate::sle, counts,
                                 b.constant(most, counts));
}

/// For each sample, the element that would stand at `place` after sorting.
static Value findSorted(graph::GraphBuilder &b, Value magnitudes,
                        int64_t place) {
  int64_t width = elementOf(magnitudes).getIntOrFloatBitWidth();
  Type integer = b.builder.getIntegerType(width);
  Value bits =
      b.create<arith::BitcastOp>(typeOf(magnitudes).clone(integer), magnitudes);
  Dims ownDims = dimRange(1, rankOf(bits) + 1);
  ownDims[0] = 0;

  int64_t samples = shapeOf(bits)[0];
  Value found = b.zeros(integer, samples);
  for (int64_t left = width - 1; left > 0; left -= bitsOfRound) {
    int64_t shift = std::max<int64_t>(left - bitsOfRound, 0);
    Dims each = {samples, int64_t{1} << (left - shift)}, all = each;
    llvm::append_range(all, shapeOf(bits).drop_front());
    Value digits = b.iota(each, {0, 1});
    if (elementOf(digits) != integer)
      digits = b.create<arith::TruncIOp>(typeOf(digits).clone(integer), digits);
    Value unit = b.constant(int64_t{1} << shift, digits);
    Value candidates = b.create<arith::AddIOp>(
        b.spread(found, each), b.create<arith::MulIOp>(digits, unit));
    Value isBelow = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                            b.broadcast(bits, all, ownDims),
                                            b.spread(candidates, all));
    Value fitting =
        b.create<arith::SelectOp>(isAtMost(b, countTrue(b, isBelow, 2), place),
                                  candidates, b.constant(0, candidates));
    found = b.reduce(graph::Reduction::Max, fitting, 1);
  }
  return b.create<arith::BitcastOp>(typeOf(found).clone(elementOf(magnitudes)),
                                    found);
}

/// For each sample. As in PyTorch, it lies on the line between two neighbours.
static Quantity findQuantile(graph::GraphBuilder &b, Quantity magnitudes,
                             double ratio) {
  ArrayRef<int64_t> shape = shapeOf(magnitudes.get());
  int64_t elements = countOf(magnitudes.get()) / shape[0];
  double position = ratio * (elements - 1);
  auto place = static_cast<int64_t>(position);
  Quantity low(b, findSorted(b, magnitudes.get(), place));
  if (position == place)
    return low;

  Quantity isAbove = magnitudes > Quantity(b, b.spread(low.get(), shape));
  Quantity above(b, b.reduce(graph::Reduction::Min,
                             select(isAbove, magnitudes, HUGE_VAL).get(),
                             dimRange(1, std::ssize(shape))));
  Quantity isRepeated(
      b, isAtMost(b, countTrue(b, isAbove.get(), 1), elements - place - 2));
  return select(isRepeated, low, low + (above - low) * (position - place));
}

/// Passes a NaN on, as PyTorch's does.
static Value clip(graph::GraphBuilder &b, Value x, Value low, Value high) {
  return b.create<arith::MinimumFOp>(b.create<arith::MaximumFOp>(x, low), high);
}

Value suffuse::applyLimit(graph::GraphBuilder &b, Attribute limit, Value x) {
  if (auto range = dyn_cast<sampler::ClipAttr>(limit)) {
    Value low = b.constant(range.getLow(), x);
    return clip(b, x, low, b.constant(range.getHigh(), x));
  }
  auto threshold = cast<sampler::ThresholdAttr>(limit);
  Quantity quantile =
      findQuantile(b, abs(Quantity(b, x)), threshold.getRatio());
  Value bound =
      b.spread(clamp(quantile, 1, threshold.getHigh().value).get(), shapeOf(x));
  return b.div(clip(b, x, b.create<arith::NegFOp>(bound), bound), bound);
}
