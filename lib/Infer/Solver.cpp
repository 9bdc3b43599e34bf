//===- Solver.cpp - Chooses how each op is split --------------------------===//
//
//  1. Spread: a node whose neighbours offer a split takes its cheapest
//     candidate, forwards and backwards until no more do.
//  2. Replicate the nodes that nothing reached.
//  3. Improve: each node chooses again, now that it sees all its neighbours.
//
// Spreading alone is greedy. In `matmul(x, w)` with x split along k it keeps
// the split, since the all-reduce only shows once the consumer has chosen; step
// 3 then gathers x instead if that sends less. Every change in step 3 lowers
// the total cost, so it ends, though at a local optimum. A tie goes to the
// earlier candidate: the current choice, then operands and results in their
// order.
//
// The engine knows no op. It reads rules.
//
//===----------------------------------------------------------------------===//

#include "lib/Infer/Solver.h"

using namespace suffuse;
using dist::Layout;

// Costs are in bytes that the busiest rank sends.

/// Only breaks ties.
static constexpr double costOfCollective = 1;
/// Small, so that light ops follow their data, yet enough that a product is
/// split rather than replicated.
static constexpr double costOfWork = 1.0 / 256;
static constexpr double bytesOfMoments = 24;

/// How often `value` is computed in a call.
static double countRuns(Value value) {
  auto loop = value.getParentRegion()->getParentOfType<graph::LoopOp>();
  return loop ? loop.getTable().getDefiningOp<graph::TableOp>().getSteps() : 1;
}

namespace {
class Solver {
public:
  Solver(MutableArrayRef<Node> nodes, const dist::MeshInfo &mesh)
      : nodes(nodes), mesh(mesh) {
    for (Node &node : nodes) {
      for (auto [index, operand] : llvm::enumerate(node.operands))
        consumers[operand->get()].push_back({&node, index});
      for (auto [index, result] : llvm::enumerate(node.results))
        producers[result] = {&node, index};
    }
  }

  void run() {
    sweepUntilStable([&](Node &node) { return spread(node); });
    for (Node &node : nodes)
      if (!isDecided(node))
        assign(node, node.rule->getReplicated());
    sweepUntilStable([&](Node &node) { return improve(node); });
  }

private:
  /// An operand or a result of a node.
  struct End {
    Node *node;
    size_t index;
  };

  /// A layout that a neighbour has or would like for one of a node's tensors.
  struct Offer {
    const RuleTensor *tensor;
    Layout layout;
  };

  void sweepUntilStable(function_ref<bool(Node &)> visit) {
    for (bool changed = true; changed;) {
      changed = false;
      for (Node &node : nodes)
        changed |= node.rule && visit(node);
      for (Node &node : llvm::reverse(nodes))
        changed |= node.rule && visit(node);
    }
  }

  bool spread(Node &node) {
    if (isDecided(node))
      return false;
    SmallVector<Choice> candidates = getCandidates(node, /*withRoots=*/false);
    if (candidates.size() == 1)
      return false;
    assignCheapest(node, candidates);
    return true;
  }

  bool improve(Node &node) {
    SmallVector<Choice> candidates = getCandidates(node, /*withRoots=*/true);
    return candidates.size() > 1 && assignCheapest(node, candidates) != 0;
  }

  bool isDecided(const Node &node) const {
    return !node.rule || choices.contains(&node);
  }

  void assign(Node &node, const Choice &choice) {
    choices[&node] = choice;
    auto getType = [&](const RuleTensor &tensor, Value value) {
      return mesh.getType(node.rule->getLayout(choice, tensor),
                          elementOf(value));
    };
    node.operandTypes.clear();
    node.resultTypes.clear();
    for (auto [tensor, operand] : llvm::zip(node.rule->operands, node.operands))
      node.operandTypes.push_back(getType(tensor, operand->get()));
    for (auto [tensor, result] : llvm::zip(node.rule->results, node.results))
      node.resultTypes.push_back(getType(tensor, result));
  }

  size_t assignCheapest(Node &node, ArrayRef<Choice> candidates) {
    size_t best = 0;
    double least = std::numeric_limits<double>::infinity();
    for (auto [index, candidate] : llvm::enumerate(candidates)) {
      assign(node, candidate);
      // The margin keeps rounding from breaking a tie, and so from cycling.
      if (double cost = getCost(node, candidate); cost < least * (1 - 1e-12)) {
        least = cost;
        best = index;
      }
    }
    assign(node, candidates[best]);
    return best;
  }

  SmallVector<Offer> getOffers(Node &node) {
    SmallVector<Offer> offers;
    auto offer = [&](const RuleTensor &tensor, Layout layout) {
      if (llvm::none_of(offers, [&](const Offer &other) {
            return other.tensor == &tensor && other.layout == layout;
          }))
        offers.push_back({&tensor, std::move(layout)});
    };
    for (auto [tensor, operand] : llvm::zip(node.rule->operands, node.operands))
      if (auto [from, index] = producers.at(operand->get()); isDecided(*from))
        offer(tensor, mesh.resolve(from->resultTypes[index]));
    for (auto [tensor, result] : llvm::zip(node.rule->results, node.results))
      for (auto [to, index] : consumers.lookup(result))
        if (isDecided(*to))
          offer(tensor, to->rule
                            ? to->rule->getAligned(choices.at(to),
                                                   to->rule->operands[index])
                            : mesh.resolve(to->operandTypes[index]));
    return offers;
  }

  /// Each offer alone, then completed by the others, then with level cuts.
  SmallVector<Choice> getCandidates(Node &node, bool withRoots) {
    const Rule &rule = *node.rule;
    SmallVector<Choice> candidates;
    auto propose = [&](const Choice &choice) {
      if (!llvm::is_contained(candidates, choice))
        candidates.push_back(choice);
    };
    if (isDecided(node))
      propose(choices.at(&node));

    SmallVector<Offer> offers = getOffers(node);
    for (const Offer &first : offers) {
      Choice choice = rule.getReplicated();
      if (withRoots)
        choice.rootAxes = first.layout.rootAxes;
      rule.adopt(choice, *first.tensor, first.layout);
      propose(choice);
      for (const Offer &other : offers)
        rule.adopt(choice, *other.tensor, other.layout);
      propose(choice);
      for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors))
        partition.shards = chunk(factor.extent, partition.shards.size());
      propose(choice);
    }
    propose(rule.getReplicated());
    return candidates;
  }

  /// The part of the total cost that the node's choice bears on.
  double getCost(const Node &node, const Choice &choice) {
    double cost = 0;
    if (!node.results.empty())
      cost = countRuns(node.results.back()) * getOwnCost(*node.rule, choice);
    llvm::SmallSetVector<Value, 4> values(llvm::from_range, node.results);
    for (OpOperand *operand : node.operands)
      values.insert(operand->get());
    for (Value value : values)
      cost += countRuns(value) * getReshardCost(value);
    return cost;
  }

  static double getOwnCost(const Rule &rule, const Choice &choice) {
    double work = rule.work, rows = 1;
    for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors)) {
      double largest = 0;
      for (const Shard &shard : partition.shards)
        largest = std::max<double>(largest, sizeOf(shard));
      work *= largest / factor.extent;
      rows *= factor.kind == Factor::Parallel ? largest : 1;
    }
    return work * costOfWork +
           rows * bytesOfMoments * (rule.countMergingRanks(choice) - 1);
  }

  /// Consumers that need the same layout share one reshard.
  double getReshardCost(Value value) {
    auto [from, result] = producers.at(value);
    if (!isDecided(*from))
      return 0;
    double cost = 0;
    llvm::SmallDenseSet<Type> seen = {from->resultTypes[result]};
    for (auto [to, operand] : consumers[value])
      if (isDecided(*to) && seen.insert(to->operandTypes[operand]).second)
        cost += getReshardCost(from->resultTypes[result],
                               to->operandTypes[operand]);
    return cost;
  }

  double getReshardCost(Type from, Type to) {
    auto [cached, isNew] = reshardCosts.try_emplace({from, to}, 0);
    if (!isNew)
      return cached->second;
    auto [source, target] =
        dist::getTransfer(mesh, mesh.resolve(from), mesh.resolve(to));
    double bytes = *llvm::max_element(countElementsSent(mesh, source, target)) *
                   getElementBytes(cast<ShapedType>(from).getElementType());
    return cached->second = bytes > 0 ? bytes + costOfCollective : 0;
  }

  MutableArrayRef<Node> nodes;
  const dist::MeshInfo &mesh;
  DenseMap<Value, End> producers;
  DenseMap<Value, SmallVector<End>> consumers;
  DenseMap<const Node *, Choice> choices;
  DenseMap<std::pair<Type, Type>, double> reshardCosts;
};
} // namespace

void suffuse::solveLayouts(MutableArrayRef<Node> nodes,
                           const dist::MeshInfo &mesh) {
  Solver(nodes, mesh).run();
}
