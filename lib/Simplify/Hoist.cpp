//===- Hoist.cpp - Moves what no step changes out of the loop -------------===//
//
// A hoisted value lives for the whole loop, so an op that enlarges its operand
// stays, and so does all that uses it: a broadcast inside a kernel is free,
// while its result in memory is not. Two kinds go all the same: a concat, which
// takes the place of its parts, and a product such as a prompt's projection,
// which is stored anyway and dear to repeat.
//
// A branch on data keeps its work, but for what depends on weights alone, which
// is then done once for all calls.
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

/// Calls `visit` on the ops in `root`, which it may move.
static void forEachOp(Operation *root, function_ref<void(Operation *)> visit) {
  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isa<graph::TableOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  llvm::for_each(llvm::drop_begin(ops), visit);
}

/// Whether a call may never come to `op`. A step cache runs at its first step.
static bool mayBeSpared(Operation *op, graph::LoopOp loop) {
  for (; op != loop; op = op->getParentOp())
    if (auto branch = dyn_cast<graph::IfOp>(op);
        branch && branch.getPredicate() && !branch.getSkips())
      return true;
  return false;
}

static void hoistInvariants(graph::LoopOp loop) {
  auto isInvariant = [&](Value value) {
    return !loop.getBody().isAncestor(value.getParentRegion());
  };
  forEachOp(loop, [&](Operation *op) {
    if (isWorthHoisting(op) && llvm::all_of(op->getOperands(), isInvariant) &&
        !mayBeSpared(op, loop))
      op->moveBefore(loop);
  });
}

static void hoistWorkOnWeights(func::FuncOp function, SymbolTable &symbols) {
  DenseSet<Value> fixed;
  forEachOp(function, [&](Operation *op) {
    auto read = dyn_cast<dist::ReadOp>(op);
    bool isSource = read ? !!symbols.lookup<dist::WeightOp>(read.getPort())
                         : isa<graph::WeightOp, arith::ConstantOp>(op);
    if (!isSource &&
        (op->getNumOperands() == 0 || op->getNumRegions() > 0 ||
         !isWorthHoisting(op) || !llvm::all_of(op->getOperands(), [&](Value x) {
           return fixed.contains(x);
         })))
      return;
    fixed.insert_range(op->getResults());
    if (op->getParentOp() != function)
      op->moveBefore(function.front().findAncestorOpInBlock(*op));
  });
}

namespace {
struct Hoist : suffuse::impl::HoistPassBase<Hoist> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      function.walk(hoistInvariants);
      hoistWorkOnWeights(function, symbols);
    }
  }
};
} // namespace
