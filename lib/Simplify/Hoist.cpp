//===- Hoist.cpp - Moves what no step changes out of the loop -------------===//
//
// A hoisted value lives for the whole loop, so an op that enlarges its operand
// stays, and so does all that uses it: a broadcast inside a kernel is free,
// while its result in memory is not.
//
//===----------------------------------------------------------------------===//

#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_HOISTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static bool isWorthHoisting(Operation *op) {
  if (!isPure(op) || op->hasTrait<OpTrait::IsTerminator>() ||
      isa<graph::IfOp>(op))
    return false;
  return isa<graph::WeightOp, graph::FirstRowsOp, arith::ConstantOp>(op) ||
         !graph::enlarges(op);
}

static void hoist(graph::LoopOp loop) {
  auto isInvariant = [&](Value value) {
    return !loop.getBody().isAncestor(value.getParentRegion());
  };
  SmallVector<Operation *> ops;
  loop.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<graph::TableOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  for (Operation *op : ops)
    if (isWorthHoisting(op) && llvm::all_of(op->getOperands(), isInvariant))
      op->moveBefore(loop);
}

namespace {
struct Hoist : suffuse::impl::HoistPassBase<Hoist> {
  void runOnOperation() override { getOperation().walk(hoist); }
};
} // namespace
