//===- FuseBiases.cpp - Lets a library's matmul add its bias --------------===//
//
// That saves a pass over memory wherever no kernel follows anyway, as between a
// projection and attention. Activations stay in our kernels, whose error is
// known and is the CPU's.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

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

static void fuseBias(MatmulOp op) {
  if (!op->hasOneUse() || countOf(op.getLhs()) == 0 || rankOf(op.getRhs()) != 2)
    return;
  auto sum = dyn_cast<arith::AddFOp>(*op->user_begin());
  if (!sum || sum->getBlock() != op->getBlock() ||
      !plan::isSameOrder(shapeOf(op), plan::getOrder(sum), plan::getOrder(op)))
    return;
  Value bias = findRow(sum.getLhs() == op ? sum.getRhs() : sum.getLhs());
  if (!bias)
    return;
  OpBuilder builder(sum);
  sum.replaceAllUsesWith(plan::LinearOp::create(builder, op.getLoc(),
                                                op.getType(), op.getLhs(),
                                                op.getRhs(), bias)
                             .getResult());
  sum.erase();
  op.erase();
}

namespace {
struct FuseBiases : suffuse::impl::FuseBiasesPassBase<FuseBiases> {
  void runOnOperation() override {
    SmallVector<MatmulOp> products;
    getOperation().walk([&](MatmulOp op) { products.push_back(op); });
    llvm::for_each(products, fuseBias);
  }
};
} // namespace
