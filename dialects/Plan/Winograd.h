//===- Winograd.h - The transforms of Winograd's method -------------------===//
//
// Along one dimension, `points` inputs and the taps give `side` results for
// `points` products: Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks" (2016). The formulas take f32 tensors and vectors alike, so that a
// packed filter is rounded as a kernel rounds a plain one.
//
// Four points, 0, 1, -1 and infinity, only add and halve. They are as accurate
// as the direct sum, and each result is computed from its own window alone.
// With six, the other inputs cancel only up to their rounding.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_WINOGRAD_H
#define SUFFUSE_DIALECTS_PLAN_WINOGRAD_H

#include "dialects/Graph/Builder.h"

namespace suffuse::plan {

struct Winograd {
  using Values = SmallVector<Value>;

  explicit operator bool() const { return points > 0; }
  /// The direct sum counts as one plane, with squares of one pixel.
  int64_t getSide() const { return *this ? points - taps + 1 : 1; }
  int64_t countPlanes() const { return *this ? points * points : 1; }

  Values transformInputs(graph::GraphBuilder &b, ArrayRef<Value> x) const;
  Values transformTaps(graph::GraphBuilder &b, ArrayRef<Value> x) const;
  Values transformSums(graph::GraphBuilder &b, ArrayRef<Value> x) const;

  /// 4 points for 3 taps, 6 for 2 or 3, or none.
  int64_t points = 0, taps = 0;
};

} // namespace suffuse::plan

#endif // SUFFUSE_DIALECTS_PLAN_WINOGRAD_H
