//===- Decompose.cpp - Spells out norms -----------------------------------===//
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

#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static Value atLeastZero(GraphBuilder &b, Value x) {
  return b.create<arith::MaximumFOp>(x, b.constant(0, x));
}

namespace {
struct Moments {
  Value count, mean, centredSquares;

  static Moments unstack(GraphBuilder &b, Value triples) {
    int64_t last = rankOf(triples) - 1;
    return {b.take(triples, last, 0), b.take(triples, last, 1),
            b.take(triples, last, 2)};
  }
  Value stack(GraphBuilder &b) const {
    return b.stack({count, mean, centredSquares});
  }
};

/// The sets of elements that a norm normalises together, or "rows".
class Rows {
public:
  template <typename OpTy>
  Rows(GraphBuilder &b, OpTy op)
      : b(b), isCentred(op.getKind() != NormKind::Rms),
        shape(shapeOf(op.getInput())),
        groups(op.getKind() == NormKind::Group ? op.getCount() : 0),
        firstDim(groups ? 2 : std::ssize(shape) - op.getCount()) {}

  int64_t getSize() const {
    return product(shape.drop_front(firstDim)) *
           (groups ? shape[1] / groups : 1);
  }

  /// Groups are summed by channel first, which leaves the big tensor in its own
  /// shape and so in any memory order.
  Value sum(Value x) {
    Value sums = b.reduce(Reduction::Sum, x, dimRange(firstDim, rankOf(x)));
    return groups ? b.reduce(Reduction::Sum, b.reshape(sums, getGrouped()), 2)
                  : sums;
  }

  Value mean(Value x) {
    Value sums = sum(x);
    return b.div(sums, b.constant(getSize(), sums));
  }

  /// From a value for each row to one for each of the leading dimensions.
  Value toLeading(Value ofRows) {
    return groups
               ? b.reshape(b.spread(ofRows, getGrouped()), shape.take_front(2))
               : ofRows;
  }

  Value spread(Value ofRows) { return b.spread(toLeading(ofRows), shape); }

  Moments getMoments(Value input) {
    Value x = b.cast(input, b.builder.getF64Type());
    if (!isCentred) {
      Value squares = sum(b.mul(x, x));
      return {b.constant(getSize(), squares), b.constant(0, squares), squares};
    }
    Value average = mean(x);
    Value count = b.constant(getSize(), average);
    // Data that is already f64 has no bits to spare.
    if (x == input) {
      Value centred = b.sub(x, spread(average));
      return {count, average, sum(b.mul(centred, centred))};
    }
    Value squares = sum(b.mul(x, x));
    Value centred = b.sub(squares, b.mul(b.mul(average, average), count));
    return {count, average, atLeastZero(b, centred)};
  }

private:
  Dims getGrouped() const { return {shape[0], groups, shape[1] / groups}; }

  GraphBuilder &b;
  bool isCentred;
  ArrayRef<int64_t> shape;
  int64_t groups, firstDim;
};
} // namespace

static Value decompose(GraphBuilder &b, MomentsOp op) {
  return Rows(b, op).getMoments(op.getInput()).stack(b);
}

/// Merges moments as Chan, Golub and LeVeque do. A term with a count of 0 adds
/// nothing.
static Value decompose(GraphBuilder &b, ReduceOp op) {
  if (op.getKind() != Reduction::Moments)
    return {};
  auto sum = [&](Value x) { return b.reduce(Reduction::Sum, x, op.getDims()); };
  Moments terms = Moments::unstack(b, op.getInput());
  Value count = sum(terms.count);
  Value total = sum(b.mul(terms.count, terms.mean));
  Value mean =
      b.div(total, b.create<arith::MaximumFOp>(count, b.constant(1, count)));
  Value shift = b.sub(terms.mean,
                      b.broadcast(mean, shapeOf(terms.mean),
                                  otherDims(rankOf(terms.mean), op.getDims())));
  Value between = b.mul(b.mul(shift, shift), terms.count);
  return Moments{count, mean, sum(b.add(terms.centredSquares, between))}.stack(
      b);
}

static Value decompose(GraphBuilder &b, NormOp op) {
  Rows rows(b, op);
  Value x = b.widen(op.getInput());
  ArrayRef<int64_t> shape = shapeOf(x);
  bool isRms = op.getKind() == NormKind::Rms;
  bool isGroup = op.getKind() == NormKind::Group;

  Value meanSquare;
  if (!op.getMoments() && !isGroup && rows.getSize() <= plan::maxSweptPoints) {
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
    if (!isRms)
      x = b.sub(x, b.spread(b.cast(rows.toLeading(moments.mean), elementOf(x)),
                            shape));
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
  }
};
} // namespace
