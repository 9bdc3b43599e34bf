//===- ExactSum.h - How a sum is cut into digits --------------------------===//

#ifndef SUFFUSE_LIB_SIMPLIFY_EXACTSUM_H
#define SUFFUSE_LIB_SIMPLIFY_EXACTSUM_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

/// What a `graph.digit_sums` needs to stand for a plain sum.
struct ExactSum {
  /// With `isBinned`, places lie where they do for all sums. Otherwise the
  /// first begins at the largest term, and one place fewer holds as many bits.
  ExactSum(graph::GraphBuilder &b, graph::ReduceOp op, bool isBinned);

  /// In f32 or f64.
  Value input;
  bool squares = false;
  Dims dims;
  int64_t width, places;
};

/// Whether `op` is so short that an exact module leaves it as it is.
bool hasFewTerms(graph::ReduceOp op);

/// An f64 matmul as a sum of products. Null for any other.
Value reduceProducts(graph::GraphBuilder &b, graph::MatmulOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_SIMPLIFY_EXACTSUM_H
