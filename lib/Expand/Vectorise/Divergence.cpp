//===- Divergence.cpp - A branch on which examples may disagree -----------===//
//
// A batch takes a region if any of its examples does, and the others then drop
// its results. So a region that no example wants is still not run:
//
//   e = if !p { B } else { 0 }
//   r = if p { select p, A, e } else { e }
//
// Both of these may be taken by an example whose predicate is false.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Vectorise/Vectorise.h"

using namespace suffuse;
using namespace suffuse::graph;

/// The checks in `side` no longer count for an example that `isIdle` there.
static void excuse(Region &side, Value isIdle) {
  side.walk([&](CheckOp check) {
    OpBuilder builder(check);
    GraphBuilder b(builder, check.getLoc());
    check.getHoldsMutable().set(b.create<arith::OrIOp>(
        check.getHolds(), b.spread(isIdle, shapeOf(check.getHolds()))));
  });
}

SmallVector<IfOp> suffuse::allowDivergence(IfOp op) {
  OpBuilder builder(op);
  GraphBuilder b(builder, op.getLoc());
  Value holds = op.getPredicate();
  Value fails =
      b.create<arith::XOrIOp>(holds, b.splat(builder.getBoolAttr(true), {}));
  excuse(op.getThenBody(), fails);
  excuse(op.getElseBody(), holds);

  SmallVector<IfOp> branches = {op};
  if (!llvm::hasSingleElement(op.getElseBody().front())) {
    auto other = b.create<IfOp>(op.getResultTypes(), fails, /*skips=*/false);
    other.getThenBody().takeBody(op.getElseBody());
    builder.createBlock(&other.getElseBody());
    b.create<YieldOp>(llvm::map_to_vector(op.getResults(), [&](Value like) {
      return b.zeros(elementOf(like), shapeOf(like));
    }));
    builder.createBlock(&op.getElseBody());
    b.create<YieldOp>(other.getResults());
    branches.push_back(other);
  }
  Operation *end = op.getThenBody().front().getTerminator();
  builder.setInsertionPoint(end);
  for (auto [own, other] : llvm::zip(
           end->getOpOperands(), op.getElseBody().front().back().getOperands()))
    own.set(b.create<arith::SelectOp>(b.spread(holds, shapeOf(other)),
                                      own.get(), other));
  return branches;
}
