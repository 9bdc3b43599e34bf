//===- FuseBiases.cpp - Lets a library's matmul add its bias --------------===//
//
// That saves a pass over memory wherever no kernel follows anyway, as between a
// projection and attention.
//
// The library rounds once, after the bias. That is what a wide product, a sum
// and a cast ask for, so it takes the cast too. A narrow product and a sum ask
// for two roundings. A GPU may leave one out in bf16, but in f16 that would
// decide what overflows. On a CPU only narrow products go to the library.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

namespace suffuse {
#define GEN_PASS_DEF_FUSEBIASESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// The vector that `value` repeats in each row, if there is one.
static Value findRow(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return {};
  Value row = broadcast.getInput();
  bool isRow = broadcast.getDims() == ArrayRef(rankOf(value) - 1) &&
               countOf(row) == shapeOf(value).back();
  return isRow ? row : Value();
}

/// The only user of `value`, if that is an `OpTy` that could take its place.
template <typename OpTy>
static OpTy findFollower(Value value) {
  auto user = value.hasOneUse() ? dyn_cast<OpTy>(*value.user_begin()) : OpTy();
  bool fits = user && user->getBlock() == value.getParentBlock() &&
              plan::isSameOrder(shapeOf(value), plan::getOrder(user),
                                plan::getOrder(value));
  return fits ? user : OpTy();
}

static void fuseEpilogue(MatmulOp op) {
  SmallVector<Operation *> fused = {op};
  bool mayAddFirst = elementOf(op).isBF16()
                         ? TargetAttr::of(op).isCuda() &&
                               NumericsAttr::of(op).maySkipRounding()
                         : !elementOf(op).isF16();
  Value bias;
  if (auto sum = findFollower<arith::AddFOp>(op);
      sum && rankOf(op.getRhs()) == 2 && mayAddFirst) {
    bias = findRow(sum.getLhs() == op ? sum.getRhs() : sum.getLhs());
    if (bias)
      fused.push_back(sum);
  }

  Type narrow = elementOf(op.getLhs());
  auto widened = bias ? bias.getDefiningOp<arith::ExtFOp>() : arith::ExtFOp();
  if (auto cast = findFollower<arith::TruncFOp>(fused.back()->getResult(0));
      cast && elementOf(cast) == narrow &&
      (!bias || (widened && elementOf(widened.getIn()) == narrow))) {
    bias = bias ? widened.getIn() : Value();
    fused.push_back(cast);
  }
  if (fused.size() == 1)
    return;

  OpBuilder builder(fused.back());
  GraphBuilder b(builder, op.getLoc());
  Value result = fused.back()->getResult(0);
  result.replaceAllUsesWith(
      bias ? b.create<plan::LinearOp>(result.getType(), op.getLhs(),
                                      op.getRhs(), bias)
           : b.recreate(op, op->getOperands(), result.getType()));
  for (Operation *each : llvm::reverse(fused))
    each->erase();
}

namespace {
struct FuseBiases : suffuse::impl::FuseBiasesPassBase<FuseBiases> {
  void runOnOperation() override {
    bool isCuda = TargetAttr::of(getOperation()).isCuda();
    SmallVector<MatmulOp> products;
    getOperation().walk([&](MatmulOp op) {
      if (isCuda || isNarrowFloat(elementOf(op.getLhs())))
        products.push_back(op);
    });
    if (products.empty())
      return markAllAnalysesPreserved();
    llvm::for_each(products, fuseEpilogue);
    // A bias that is left widened would be prepared for nothing.
    IRRewriter rewriter(&getContext());
    std::ignore = runRegionDCE(rewriter, getOperation()->getRegions());
  }
};
} // namespace
