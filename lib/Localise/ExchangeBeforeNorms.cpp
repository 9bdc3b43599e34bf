//===- ExchangeBeforeNorms.cpp - Halos of what a group norm reads ---------===//
//
// What is exchanged must be in memory. A norm's input is there anyway, for its
// statistics. So the exchange moves above the norm and the elementwise ops
// after it, which a CPU's convolution can then compute as it reads.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Layout.h"
#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"

#include <ranges>

namespace suffuse {
#define GEN_PASS_DEF_EXCHANGEBEFORENORMSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// With more, several tasks would compute each element of the input. Tiles are
/// chosen only once shapes are local; where they differ, the norm just stays a
/// kernel of its own.
static constexpr int64_t mostOutputs = 128;
static constexpr size_t longestChain = 32;

static bool isSameInAllPixels(Operation *op) {
  auto broadcast = dyn_cast<graph::BroadcastOp>(op);
  if (!broadcast)
    return graph::isSplat(op);
  return llvm::all_of(
      llvm::zip(broadcast.getDims(), shapeOf(broadcast.getInput())),
      [](auto each) {
        return std::get<0>(each) < 2 || std::get<1>(each) == 1;
      });
}

/// The ops that compute what `halo` exchanges, if they begin with one group
/// norm and nothing else needs their pixels.
static SetVector<Operation *> findChain(dist::HaloExchangeOp halo) {
  SetVector<Operation *> chain;
  int64_t norms = 0;
  for (SmallVector<Value> pending(halo->getOperands()); !pending.empty();) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (!op || chain.size() > longestChain)
      return {};
    if (!chain.insert(op) || isSameInAllPixels(op))
      continue;
    auto norm = dyn_cast<graph::NormOp>(op);
    if (norm && norm.getKind() == graph::NormKind::Group && norm.getMoments() &&
        norm.getInput().getType() == halo->getOperand(0).getType())
      ++norms;
    else if (graph::isElementwise(op) && !isa<graph::RandomOp>(op))
      llvm::append_range(pending, op->getOperands());
    else
      return {};
  }
  auto isInside = [&](Operation *user) {
    return user == halo || chain.contains(user);
  };
  if (norms != 1 || !llvm::all_of(chain, [&](Operation *op) {
        return isSameInAllPixels(op) ||
               (op->getBlock() == halo->getBlock() &&
                llvm::all_of(op->getUsers(), isInside));
      }))
    return {};
  return topologicalSort(chain);
}

/// Whether the halo adds only pixels, and only for a convolution that may gain.
static bool suitsMoving(dist::HaloExchangeOp halo, const dist::MeshInfo &mesh) {
  if (halo->getNumResults() != 1 || !halo->hasOneUse())
    return false;
  auto conv = dyn_cast<graph::ConvOp>(*halo->user_begin());
  return conv && conv.getInput() == halo->getResult(0) &&
         conv.getGroups() == 1 && shapeOf(conv)[1] <= mostOutputs &&
         std::ranges::equal(mesh.resolve(halo->getOperand(0).getType()).dims |
                                std::views::take(2),
                            mesh.resolve(halo->getResult(0).getType()).dims |
                                std::views::take(2));
}

static void exchangeFirst(dist::HaloExchangeOp halo,
                          const SetVector<Operation *> &chain) {
  OpBuilder builder(halo);
  RankedTensorType wide = typeOf(halo->getResult(0));
  IRMapping copies;
  for (Operation *op : chain) {
    if (auto norm = dyn_cast<graph::NormOp>(op)) {
      Operation *first = builder.clone(*halo);
      first->setOperand(0, norm.getInput());
      copies.map(norm.getInput(), first->getResult(0));
    }
    Operation *copy = builder.clone(*op, copies);
    RankedTensorType type = wide.clone(elementOf(op->getResult(0)));
    copy->getResult(0).setType(type);
    if (auto splat = dyn_cast<arith::ConstantOp>(copy))
      splat.setValueAttr(
          cast<DenseElementsAttr>(splat.getValue()).resizeSplat(type));
  }
  halo->getResult(0).replaceAllUsesWith(copies.lookup(halo->getOperand(0)));
  halo.erase();
  for (Operation *op : llvm::reverse(chain))
    if (op->use_empty())
      op->erase();
}

namespace {
struct ExchangeBeforeNorms
    : suffuse::impl::ExchangeBeforeNormsPassBase<ExchangeBeforeNorms> {
  void runOnOperation() override {
    if (graph::TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    auto mesh = dist::MeshInfo::of(getOperation());
    getOperation().walk([&](dist::HaloExchangeOp halo) {
      if (!suitsMoving(halo, mesh))
        return;
      if (SetVector<Operation *> chain = findChain(halo); !chain.empty())
        exchangeFirst(halo, chain);
    });
  }
};
} // namespace
