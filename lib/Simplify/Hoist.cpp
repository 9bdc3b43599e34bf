//===- Hoist.cpp - Moves what no step changes out of the loop -------------===//
//
// A hoisted value lives for the whole loop, so an op that enlarges its operand
// stays, and so does all that uses it: a broadcast inside a kernel is free,
// while its result in memory is not. Two kinds go all the same: a concat, which
// takes the place of its parts, and a product such as a prompt's projection,
// which is stored anyway and dear to repeat.
//
//===----------------------------------------------------------------------===//

#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_HOISTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// How many times larger than its largest operand a hoisted product may be.
static constexpr int64_t maxProductGrowth = 8;

static bool isWorthHoisting(Operation *op) {
  // A loop has at least one step, but a branch may never be taken.
  if (isa<graph::CheckOp>(op))
    return isa<graph::LoopOp>(op->getParentOp());
  if (!isPure(op) || op->hasTrait<OpTrait::IsTerminator>() ||
      (isa<RegionBranchOpInterface>(op) && !isa<LoopLikeOpInterface>(op)))
    return false;
  if (isa<graph::ConcatOp>(op))
    return llvm::none_of(op->getOperands(), [](Value part) {
      return graph::isSplat(part.getDefiningOp());
    });
  if (op->hasTrait<graph::Product>())
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return llvm::all_of(op->getResults(), [&](Value result) {
        return countOf(result) <= maxProductGrowth * countOf(operand);
      });
    });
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
