//===- Elementwise.h - The elementwise ops that kernels can compute -------===//

#ifndef SUFFUSE_DIALECTS_GRAPH_ELEMENTWISE_H
#define SUFFUSE_DIALECTS_GRAPH_ELEMENTWISE_H

#include "dialects/Graph/Graph.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace suffuse::graph {

/// Calls `visit.template operator()<Ops...>()`, and gives its result.
decltype(auto) withElementwiseOps(auto visit) {
  using namespace arith;
  using namespace math;
  return visit.template operator()<
      AddFOp, SubFOp, MulFOp, DivFOp, NegFOp, MaximumFOp, MinimumFOp, MaxNumFOp,
      MinNumFOp, CmpFOp, AddIOp, SubIOp, MulIOp, DivSIOp, RemSIOp, AndIOp,
      OrIOp, XOrIOp, MaxSIOp, MinSIOp, CmpIOp, AbsIOp, ExtFOp, TruncFOp,
      ExtSIOp, ExtUIOp, TruncIOp, SIToFPOp, UIToFPOp, FPToSIOp, BitcastOp,
      AbsFOp, CopySignOp, FloorOp, CeilOp, RoundEvenOp, FmaOp, SqrtOp, RsqrtOp,
      PowFOp, ExpOp, Exp2Op, ExpM1Op, LogOp, Log2Op, Log10Op, Log1pOp, TanhOp,
      ErfOp, SinOp, CosOp, TanOp, SelectOp, RandomOp>();
}

} // namespace suffuse::graph

#endif // SUFFUSE_DIALECTS_GRAPH_ELEMENTWISE_H
