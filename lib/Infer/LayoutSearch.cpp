//===- LayoutSearch.cpp - Proposes options, and estimates their cost ------===//

#include "lib/Infer/LayoutSearch.h"

#include "llvm/ADT/SetVector.h"

using namespace suffuse;

namespace {
/// How hard to look. A small program can afford to try everything, while on a
/// large mesh each option takes long to work out.
struct Effort {
  Effort(size_t nodes, int64_t ranks) {
    size_t share = 2048 / std::max<size_t>(1, nodes);
    isExhaustive = share >= 64 && ranks <= 64;
    options = ranks > 64 ? 8 : std::clamp<size_t>(share, 12, 128);
    rounds = std::clamp<size_t>(share / 8, 2, 4);
  }

  bool isExhaustive;
  /// Kept for each node.
  size_t options;
  /// Rounds, each forwards and then backwards.
  size_t rounds;
};
} // namespace

static bool areAlike(const Option &a, const Option &b) {
  return a.choice->rootAxes == b.choice->rootAxes &&
         haveSameAxes(a.choice->factors, b.choice->factors);
}

/// Whether `option` has the pinned axes, and cuts that are about as even.
static bool honoursPin(const Option &option, const Option &pinned) {
  return areAlike(option, pinned) && option.share <= 1.5 * pinned.share;
}

namespace {
class Proposer {
public:
  Proposer(CostModel &model, Effort effort) : model(model), effort(effort) {}

  /// Nodes start splits of their own only once the pinned ones have spread.
  bool maySeed = false;

  void visit(Vertex &vertex) {
    SmallVector<Scored> scored;
    for (const Option *option : propose(vertex))
      scored.push_back({option, vertex.getOwnCost(*option, model),
                        addEstimates(vertex, *option, vertex.earlier),
                        addEstimates(vertex, *option, vertex.later)});
    llvm::stable_sort(scored, [](const Scored &a, const Scored &b) {
      return a.getTotal() < b.getTotal();
    });
    prune(scored, vertex.fallback);
    vertex.options = llvm::map_to_vector(scored, std::mem_fn(&Scored::option));
    tellNeighbours(vertex, scored);
  }

private:
  struct Scored {
    const Option *option;
    double own, before, after;

    double getTotal() const { return own + before + after; }
  };

  /// A new split looks poor until the neighbours have taken it up, and variants
  /// of the old cuts would crowd it out. So half of the places go to the best
  /// option of each way to assign the axes.
  void prune(SmallVector<Scored> &scored, const Option *fallback) const {
    llvm::erase_if(
        scored, [](const Scored &each) { return std::isinf(each.getTotal()); });
    SmallVector<const Option *> kept;
    for (const Scored &each : scored)
      if (kept.size() < effort.options / 2 &&
          llvm::none_of(kept, [&](const Option *other) {
            return areAlike(*each.option, *other);
          }))
        kept.push_back(each.option);
    for (const Scored &each : scored)
      if (kept.size() < effort.options &&
          !llvm::is_contained(kept, each.option))
        kept.push_back(each.option);
    llvm::erase_if(scored, [&](const Scored &each) {
      return each.option != fallback && !llvm::is_contained(kept, each.option);
    });
  }

  double addEstimates(const Vertex &vertex, const Option &option,
                      ArrayRef<Edge *> edges) {
    double total = 0;
    for (Edge *edge : edges)
      total += edge->getEstimate(
          vertex, option.types[edge->getOwn(vertex).tensor], model);
    return total;
  }

  /// Whether the node may start a split that no neighbour has.
  bool isSeed(const Vertex &vertex) const {
    const Node &node = *vertex.node;
    if (node.role == Node::Argument)
      return model.settings.isAuto || model.settings.memoryPrice > 0;
    if (node.role == Node::Weight)
      return model.settings.memoryPrice > 0;
    // The user's split may be an awkward one, which is best changed at once.
    auto isFromPin = [](Edge *edge) {
      return edge->producer.vertex->node->role == Node::Written;
    };
    return node.rule.isProduct || effort.isExhaustive ||
           llvm::any_of(vertex.earlier, isFromPin);
  }

  Options propose(Vertex &vertex) {
    Family *family = vertex.family;
    if (!family)
      return vertex.options;

    SetVector<std::pair<size_t, Type>> offers, bestOffers;
    for (Edge *edge : llvm::concat<Edge *>(vertex.earlier, vertex.later)) {
      size_t own = edge->getOwn(vertex).tensor;
      const Edge::End &other = edge->getOther(vertex);
      bestOffers.insert({own, other.vertex->options[0]->offers[other.tensor]});
      for (const Option *option : other.vertex->options)
        offers.insert({own, option->offers[other.tensor]});
    }

    SetVector<const Option *> options;
    for (auto [tensor, offer] : offers)
      options.insert_range(family->follow(tensor, offer));
    options.insert_range(vertex.options);
    // Diverting every offer would soon have tried all layouts everywhere.
    for (auto [tensor, offer] : effort.isExhaustive ? offers : bestOffers)
      options.insert_range(family->divert(tensor, offer));
    for (const Option *option : llvm::to_vector(options)) {
      for (auto [tensor, offer] : bestOffers) {
        const Options &fuller = family->complete(option, tensor, offer);
        options.insert_range(fuller);
        option = fuller.empty() ? option : fuller.front();
      }
    }
    if (effort.isExhaustive)
      options.insert_range(family->getAllEven());
    if (maySeed && isSeed(vertex))
      options.insert_range(family->vary(vertex.options.front()));
    if (vertex.node->hasFreeCuts)
      options.remove_if([&](const Option *option) {
        return !honoursPin(*option, *vertex.fallback);
      });
    if (vertex.node->isOpen)
      for (const Option *option : options.takeVector())
        options.insert(family->conform(option, vertex.fallback));
    return Options(options.getArrayRef());
  }

  static void tell(Edge::End &end, ArrayRef<Scored> scored,
                   function_ref<double(const Scored &)> getCost) {
    double least = *llvm::min_element(llvm::map_to_vector(scored, getCost));
    llvm::SmallMapVector<Type, double, 16> costs;
    for (const Scored &each : scored) {
      double cost = getCost(each) - least;
      double &known =
          costs.try_emplace(each.option->types[end.tensor], cost).first->second;
      known = std::min(known, cost);
    }
    end.estimate.assign(costs.begin(), costs.end());
  }

  /// Branches that join again would count what lies ahead twice. So they share
  /// it, each as far as it resists a change of layout.
  static void tellNeighbours(Vertex &vertex, ArrayRef<Scored> scored) {
    constexpr double leastStiffness = 1e-9;
    double total = 0;
    for (Edge *edge : vertex.earlier)
      total += edge->stiffness + leastStiffness;
    for (Edge *edge : vertex.earlier)
      tell(edge->getOwn(vertex), scored, [&](const Scored &each) {
        return (each.own + each.after) * (edge->stiffness + leastStiffness) /
               total;
      });
    for (Edge *edge : vertex.later)
      tell(edge->getOwn(vertex), scored,
           [](const Scored &each) { return each.own + each.before; });
  }

  CostModel &model;
  Effort effort;
};
} // namespace

double suffuse::searchLayouts(MutableArrayRef<Node> nodes, CostModel &model) {
  Network network(nodes, model);
  Effort effort(nodes.size(), model.mesh.getRankCount());
  Proposer proposer(model, effort);
  proposer.maySeed = model.settings.isAuto;
  for (size_t round = 0; round < effort.rounds; ++round) {
    for (Vertex *vertex : network.order)
      proposer.visit(*vertex);
    for (Vertex *vertex : llvm::reverse(network.order))
      proposer.visit(*vertex);
    proposer.maySeed = true;
  }
  return searchPlan(network);
}
