//===- SavedValues.cpp - What a forward pass keeps for the backward pass --===//
//
// Each value that the backward pass needs is either saved, at the cost of its
// bytes on a rank, or computed again from others, at the cost of its op. The
// cheapest choice for all is a least cut between the two passes.
//
// So a norm's input is saved, and not the activation behind it, and a shard and
// not the gathered tensor. Products are repeated only between checkpoints.
//
//===----------------------------------------------------------------------===//

#include "lib/Collect/SavedValues.h"
#include "dialects/Grad/Grad.h"
#include "lib/Collect/MinCut.h"
#include "lib/Infer/Partitions.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/RegionUtils.h"

#include <cmath>
#include <numeric>

using namespace suffuse;

SmallVector<Value> suffuse::getUsedValues(Operation *op) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used.takeVector();
}

Passes::Passes(func::FuncOp function) : function(function) {
  Block &body = function.front();
  for (BlockArgument argument : body.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), grad::backwardAttrName))
      cotangents.insert(argument);
  for (auto [index, value] : llvm::enumerate(body.back().getOperands()))
    (function.getResultAttr(index, grad::backwardAttrName) ? gradients
                                                           : results)
        .push_back(value);

  for (Operation &op : body.without_terminator())
    if (llvm::any_of(getUsedValues(&op),
                     [&](Value value) { return isLate(value); }))
      late.insert(&op);
  DenseSet<Value> needed(results.begin(), results.end());
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (late.contains(&op) ||
        (isMemoryEffectFree(&op) &&
         llvm::none_of(op.getResults(),
                       [&](Value result) { return needed.contains(result); })))
      continue;
    forward.insert(&op);
    needed.insert_range(getUsedValues(&op));
  }
}

static bool isProduct(Operation *op) { return op->hasTrait<graph::Product>(); }

static bool onlyNames(Operation *op) {
  return (op->hasTrait<graph::View>() && !isa<graph::ConcatOp>(op)) ||
         isa<dist::LocalSliceOp, grad::CheckpointOp>(op);
}

namespace {
class Chooser {
public:
  Chooser(const Passes &passes, const dist::MeshInfo &mesh)
      : passes(passes), mesh(mesh),
        body(func::FuncOp(passes.function).front()) {
    int64_t products = 0;
    for (Operation &op : body.without_terminator()) {
      if (passes.forward.contains(&op)) {
        places[&op] = {std::ssize(order), products};
        order.push_back(&op);
        products += isProduct(&op);
      }
      classify(&op);
    }
  }

  SetVector<Value> cut() const {
    MinCut graph;
    DenseMap<Operation *, int64_t> computed;
    llvm::MapVector<Value, int64_t> available;
    auto offer = [&](int64_t maker, Value value) {
      available[value] = graph.addNode();
      graph.addEdge(maker, available[value], getSavingCost(value));
    };
    auto need = [&](ArrayRef<Value> values, int64_t user) {
      for (Value value : values)
        if (!passes.isLate(value))
          graph.addEdge(available.lookup(value), user, MinCut::uncuttable);
    };
    for (Value argument : body.getArguments())
      offer(MinCut::source, argument);
    for (Operation &op : body.without_terminator()) {
      bool isLate = passes.late.contains(&op);
      int64_t node = computed[&op] = isLate ? MinCut::sink : graph.addNode();
      need(getUsedValues(&op), node);
      if (isLate)
        continue;
      graph.addEdge(MinCut::source, node, getComputingCost(&op));
      for (Value result : op.getResults())
        offer(node, result);
    }
    need(passes.gradients, MinCut::sink);

    std::vector<bool> isInBackward = graph.solve();
    SetVector<Value> saved;
    for (auto [value, node] : available)
      if (isInBackward[node] &&
          !isInBackward[computed.lookup(value.getDefiningOp())])
        saved.insert(value);
    return saved;
  }

  /// Cuts the forward pass into segments where little is alive, and checkpoints
  /// the first of them. Their number balances what is saved between them
  /// against all that one computes again.
  void addCheckpoints(ArrayRef<Value> saved, double share) {
    std::vector<double> kept(order.size() + 1), alive(kept);
    for (Value value : saved)
      kept[getPlace(value.getDefiningOp()).index] += countBytes(value);
    for (Operation *op : order) {
      for (Value result :
           fixed.contains(op) ? ValueRange() : op->getResults()) {
        alive[getPlace(op).index] += countBytes(result);
        alive[findLastUse(result)] -= countBytes(result);
      }
    }
    std::partial_sum(kept.begin(), kept.end(), kept.begin());
    std::partial_sum(alive.begin(), alive.end(), alive.begin());

    int64_t count =
        std::lround(std::max(share, 1.0) * 2 * std::sqrt(saved.size()));
    share = std::min(share, 1.0);
    auto findPlace = [&](double segments) {
      return llvm::lower_bound(kept, kept.back() * segments / count) -
             kept.begin();
    };
    int64_t begin = 0;
    for (int64_t segment = 1; segment <= std::ceil(share * count); ++segment) {
      int64_t last = std::ssize(order) - 1;
      if (segment < count)
        last = std::min<int64_t>(
            last, std::min_element(alive.begin() + findPlace(segment - 0.4),
                                   alive.begin() + findPlace(segment + 0.4)) -
                      alive.begin());
      for (; begin <= last; ++begin)
        if (llvm::all_of(order[begin]->getResults(), [&](Value result) {
              return findLastUse(result) <= last || !canSave(result);
            }))
          checkpointed.insert(order[begin]);
    }
  }

private:
  /// Among the forward ops, and how many products come before.
  struct Place {
    int64_t index = 0, products = 0;
  };

  Place getPlace(Operation *op) const {
    return op ? places.lookup(body.findAncestorOpInBlock(*op)) : Place();
  }

  int64_t findLastUse(Value value) const {
    int64_t last = getPlace(value.getDefiningOp()).index;
    for (Operation *user : value.getUsers())
      last = std::max(last, getPlace(user).index);
    return last;
  }

  void classify(Operation *op) {
    SmallVector<Operation *> sources = llvm::map_to_vector(
        getUsedValues(op), [](Value value) { return value.getDefiningOp(); });
    if (!isa<graph::SeedOp>(op) && op->getNumRegions() == 0 &&
        llvm::all_of(sources,
                     [&](Operation *each) { return fixed.contains(each); }))
      fixed.insert(op);
    auto mark = dyn_cast<grad::CheckpointOp>(op);
    if (mark ? !mark.getEnd() : llvm::any_of(sources, [&](Operation *each) {
          return checkpointed.contains(each);
        }))
      checkpointed.insert(op);
  }

  bool canSave(Value value) const {
    return isa<RankedTensorType>(value.getType()) &&
           !mesh.resolve(value.getType()).isPartial();
  }

  int64_t countBytes(Value value) const {
    if (!isa<RankedTensorType>(value.getType()))
      return 0;
    return getElementBytes(elementOf(value)) *
           std::llround(countLargestPart(mesh.resolve(value.getType())));
  }

  /// Whether the forward pass has `value` in memory in any case.
  bool isStored(Value value) const {
    auto needsMemory = [&](Operation *op) {
      return passes.forward.contains(op) &&
             (isProduct(op) || (dist::isMove(op) && !onlyNames(op)));
    };
    Operation *op = value.getDefiningOp();
    return !op || needsMemory(op) ||
           llvm::any_of(value.getUsers(), needsMemory) || outlivesProduct(op);
  }

  /// As a residual stream does. Computing that again would go back through all
  /// blocks, and hold them all at once.
  bool outlivesProduct(Operation *op) const {
    return passes.forward.contains(op) && !onlyNames(op) &&
           llvm::any_of(op->getUsers(), [&](Operation *user) {
             return !isProduct(user) && !onlyNames(user) &&
                    getPlace(user).products > getPlace(op).products;
           });
  }

  /// Costs are in sixteenths of a byte that is saved.
  int64_t getSavingCost(Value value) const {
    if (!canSave(value))
      return MinCut::uncuttable;
    return countBytes(value) * (isStored(value) ? 16 : 24);
  }

  int64_t getComputingCost(Operation *op) const {
    if (isa<graph::TableOp>(op) || fixed.contains(op))
      return 0;
    auto mark = dyn_cast<grad::CheckpointOp>(op);
    if (isa<graph::SeedOp>(op) || op->getNumRegions() > 0 ||
        op->getNumResults() == 0 || (mark && mark.getEnd()))
      return MinCut::uncuttable;
    if (!passes.forward.contains(op) || checkpointed.contains(op) ||
        onlyNames(op))
      return 0;
    // Where a stream begins with a gather, computing it again goes no further.
    auto isAtHand = [&](Value value) {
      Operation *source = value.getDefiningOp();
      return isa_and_nonnull<dist::AllGatherOp>(source) ||
             fixed.contains(source);
    };
    if (outlivesProduct(op) && !llvm::all_of(op->getOperands(), isAtHand))
      return MinCut::uncuttable;
    int64_t bytes = countBytes(op->getResult(0));
    if (isa<graph::RandomOp>(op))
      return 32 * bytes;
    // Worth it only where the operand is saved in any case.
    if (isa<dist::AllToAllOp>(op))
      return 8 * bytes;
    if (isa<dist::AllGatherOp, dist::HaloExchangeOp>(op))
      return 2 * bytes;
    if (isa<graph::NormOp, graph::GatherOp, graph::ConcatOp>(op))
      return bytes;
    // An instruction is the same work in any type.
    int64_t elements = bytes / getElementBytes(elementOf(op->getResult(0)));
    if (graph::isElementwise(op))
      return isa<math::MathDialect>(op->getDialect()) ? elements : elements / 4;
    return MinCut::uncuttable;
  }

  const Passes &passes;
  const dist::MeshInfo &mesh;
  Block &body;
  SmallVector<Operation *> order;
  DenseMap<Operation *, Place> places;
  /// What depends on weights alone, and what lies between checkpoints.
  DenseSet<Operation *> fixed, checkpointed;
};
} // namespace

SetVector<Value> suffuse::chooseSavedValues(const Passes &passes,
                                            const dist::MeshInfo &mesh,
                                            double recomputed) {
  Chooser chooser(passes, mesh);
  SetVector<Value> saved = chooser.cut();
  if (recomputed <= 0)
    return saved;
  chooser.addCheckpoints(saved.getArrayRef(), recomputed);
  return chooser.cut();
}
