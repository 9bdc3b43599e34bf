//===- Vectorise.h - Runs the ops of one example on many ------------------===//
//
// A batch of n values of shape [a, ...] has the shape [n * a, ...], or [n] at
// rank 0. Most ops then only grow, so that a model comes out just as if it had
// been written for the larger batch. A value that is the same for all examples
// is computed once, and broadcast where it meets one that is not.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EXPAND_VECTORISE_VECTORISE_H
#define SUFFUSE_LIB_EXPAND_VECTORISE_VECTORISE_H

#include "dialects/Dist/Layout.h"
#include "dialects/Graph/Builder.h"

namespace suffuse {

/// Examples that run together: `each` for each of `groups` positions along some
/// mesh axes.
struct Batch {
  int64_t groups, each;
  /// For each argument of the block, the examples along a new first dimension.
  /// Afterwards, the same for what it yields.
  SmallVector<Value> values;
};

/// Writes `block` at the builder, for each of `batches`. They share its loops.
LogicalResult vectorise(graph::GraphBuilder &b, Block &block,
                        ArrayRef<StringAttr> axes,
                        MutableArrayRef<Batch> batches);

/// Rewrites `op`, for one example, as branches that give the right results even
/// if they take their first region where their predicate is false.
SmallVector<graph::IfOp> allowDivergence(graph::IfOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_VECTORISE_VECTORISE_H
