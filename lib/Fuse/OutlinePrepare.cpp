//===- OutlinePrepare.cpp - Sets apart what depends on weights alone ------===//
//
// This comes before fusion, so that no kernel mixes the two parts. What is
// prepared stays in memory, so an op that enlarges its operand is not, unless
// it packs a filter, and neither is a weight in a wider type. Nor is an
// exchange: ranks that hold different values could disagree on its part.
//
//===----------------------------------------------------------------------===//

#include "dialects/Plan/MemoryOrder.h"
#include "lib/Localise/WidenedWeights.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_OUTLINEPREPAREPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The ops that the filters of products are computed by.
static DenseSet<Operation *> findPacking(func::FuncOp function) {
  DenseSet<Operation *> packing;
  SmallVector<Value> pending;
  function.walk([&](plan::ProductOp op) { pending.push_back(op.getFilter()); });
  function.walk([&](graph::ConvOp op) { pending.push_back(op.getFilter()); });
  while (!pending.empty())
    if (Operation *op = pending.pop_back_val().getDefiningOp();
        op && packing.insert(op).second)
      llvm::append_range(pending, op->getOperands());
  return packing;
}

static void outlinePrepare(func::FuncOp function, SymbolTable &symbols) {
  // The weights and constants, then the ops that are computed from them.
  SmallVector<Operation *> sources, order;
  DenseSet<Value> fixed;
  DenseSet<Operation *> packing = findPacking(function);
  for (Operation &op : function.front()) {
    auto read = dyn_cast<dist::ReadOp>(op);
    if (isa<arith::ConstantOp>(op) ||
        (read && symbols.lookup<dist::WeightOp>(read.getPort())))
      sources.push_back(&op);
    else if (isPure(&op) && op.getNumOperands() > 0 &&
             op.getNumRegions() == 0 &&
             (!graph::enlarges(&op) || packing.contains(&op)) &&
             llvm::all_of(op.getOperands(),
                          [&](Value value) { return fixed.contains(value); }))
      order.push_back(&op);
    else
      continue;
    fixed.insert_range(op.getResults());
  }

  DenseSet<Operation *> prepared(llvm::from_range, order);
  auto isOutside = [&](OpOperand &use) {
    return !prepared.contains(use.getOwner());
  };
  SetVector<Operation *> widened = findWidenedWeights(function, symbols);
  for (Operation *op : llvm::reverse(order)) {
    bool isLarger = widened.contains(op) ||
                    (isa<graph::BroadcastOp>(op) && graph::enlarges(op));
    if (!isLarger || llvm::none_of(op->getUses(), isOutside))
      continue;
    // If both parts use it, each computes it.
    if (llvm::all_of(op->getUses(), isOutside))
      prepared.erase(op);
    else
      op->replaceUsesWithIf(OpBuilder(op).clone(*op)->getResults(), isOutside);
  }
  llvm::erase_if(order, [&](Operation *op) { return !prepared.contains(op); });

  SmallVector<Value> results;
  for (Operation *op : order)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);
  if (results.empty())
    return;

  auto builder = OpBuilder::atBlockBegin(&function.front());
  auto prepare =
      plan::PrepareOp::create(builder, function.getLoc(), TypeRange(results));
  for (Operation *op : sources)
    op->moveBefore(prepare);
  for (auto [value, result] : llvm::zip(results, prepare.getResults())) {
    plan::setOrder(result, plan::getOrder(value));
    value.replaceUsesWithIf(result, isOutside);
  }
  builder.createBlock(&prepare.getBody());
  auto yield = plan::YieldOp::create(builder, function.getLoc(), results);
  for (Operation *op : order)
    op->moveBefore(yield);

  // A library call's splat operand is filled where it stands, which has to be
  // in the part that uses it.
  for (Operation *op : llvm::make_filter_range(sources, graph::isSplat)) {
    auto isInside = std::not_fn(isOutside);
    if (llvm::none_of(op->getUses(), isInside))
      continue;
    builder.setInsertionPointToStart(yield->getBlock());
    op->getResult(0).replaceUsesWithIf(builder.clone(*op)->getResult(0),
                                       isInside);
  }
}

namespace {
struct OutlinePrepare : suffuse::impl::OutlinePreparePassBase<OutlinePrepare> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      outlinePrepare(function, symbols);
  }
};
} // namespace
