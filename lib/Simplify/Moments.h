//===- Moments.h - The statistics of norms, as sums -----------------------===//

#ifndef SUFFUSE_LIB_SIMPLIFY_MOMENTS_H
#define SUFFUSE_LIB_SIMPLIFY_MOMENTS_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

Value atLeastZero(graph::GraphBuilder &b, Value x);

struct Moments {
  static Moments unstack(graph::GraphBuilder &b, Value triples);
  Value stack(graph::GraphBuilder &b) const;

  Value count, mean, centredSquares;
};

/// The sets of elements that a norm normalises together, or "rows".
class Rows {
public:
  template <typename OpTy>
  Rows(graph::GraphBuilder &b, OpTy op)
      : b(b), isCentred(op.getKind() != graph::NormKind::Rms),
        shape(shapeOf(op.getInput())),
        groups(op.getKind() == graph::NormKind::Group ? op.getCount() : 0),
        firstDim(groups ? 2 : std::ssize(shape) - op.getCount()) {}

  int64_t getSize() const;
  /// Whether one kernel can read a row several times, from cache.
  bool fitInCache() const;

  Value sum(Value x);
  Value mean(Value x);
  /// From a value for each row to one for each of the leading dimensions.
  Value toLeading(Value ofRows);
  Value spread(Value ofRows) { return b.spread(toLeading(ofRows), shape); }
  /// In f64.
  Moments getMoments(Value input);

private:
  Dims getGrouped() const { return {shape[0], groups, shape[1] / groups}; }

  graph::GraphBuilder &b;
  bool isCentred;
  ArrayRef<int64_t> shape;
  int64_t groups, firstDim;
};

/// What `op` gives, by plain sums. Null for any other kind of reduction.
Value spellOutMoments(graph::GraphBuilder &b, graph::ReduceOp op);
Value spellOutMoments(graph::GraphBuilder &b, graph::MomentsOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_SIMPLIFY_MOMENTS_H
