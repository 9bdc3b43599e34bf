//===- Moments.cpp - The statistics of norms, as sums ---------------------===//

#include "lib/Simplify/Moments.h"
#include "dialects/Plan/Plan.h"

using namespace suffuse;
using namespace suffuse::graph;

Value suffuse::atLeastZero(GraphBuilder &b, Value x) {
  return b.create<arith::MaximumFOp>(x, b.constant(0, x));
}

Moments Moments::unstack(GraphBuilder &b, Value triples) {
  int64_t last = rankOf(triples) - 1;
  return {b.take(triples, last, 0), b.take(triples, last, 1),
          b.take(triples, last, 2)};
}

Value Moments::stack(GraphBuilder &b) const {
  return b.stack({count, mean, centredSquares});
}

int64_t Rows::getSize() const {
  return product(shape.drop_front(firstDim)) * (groups ? shape[1] / groups : 1);
}

bool Rows::fitInCache() const {
  return !groups && getSize() <= plan::maxSweptPoints;
}

/// Groups are summed by channel first, which leaves the big tensor in its own
/// shape and so in any memory order.
Value Rows::sum(Value x) {
  Value sums = b.reduce(Reduction::Sum, x, dimRange(firstDim, rankOf(x)));
  return groups ? b.reduce(Reduction::Sum, b.reshape(sums, getGrouped()), 2)
                : sums;
}

Value Rows::mean(Value x) {
  Value sums = sum(x);
  return b.div(sums, b.constant(getSize(), sums));
}

Value Rows::toLeading(Value ofRows) {
  return groups ? b.reshape(b.spread(ofRows, getGrouped()), shape.take_front(2))
                : ofRows;
}

Moments Rows::getMoments(Value input) {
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

Value suffuse::spellOutMoments(GraphBuilder &b, MomentsOp op) {
  return Rows(b, op).getMoments(op.getInput()).stack(b);
}

/// Merges moments as Chan, Golub and LeVeque do. A term with a count of 0 adds
/// nothing.
Value suffuse::spellOutMoments(GraphBuilder &b, ReduceOp op) {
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
