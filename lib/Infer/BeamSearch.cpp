//===- BeamSearch.cpp - The cheapest plan among the options ---------------===//
//
// A beam search that decides one node after another. What a partial plan means
// for the rest lies wholly in its open values: those with an end that is still
// undecided. So plans that agree on these merge, and only the cheaper survives.
// While the beam holds all that differ, the result is exact. Beyond that it
// keeps those whose cost so far, plus the estimate of the rest, is least.
//
//===----------------------------------------------------------------------===//

#include "lib/Infer/LayoutSearch.h"

using namespace suffuse;

/// Time goes to the plans that are kept and to those that are only priced,
/// which are most where a small program has many options for each node.
static size_t chooseWidth(ArrayRef<Vertex *> vertices) {
  constexpr size_t mostKept = 1 << 16, mostPriced = 1 << 20;
  constexpr size_t leastWidth = 16, mostWidth = 8192;
  if (vertices.empty())
    return leastWidth;
  size_t options = 0;
  for (const Vertex *vertex : vertices)
    options += vertex->options.size();
  return std::clamp(std::min(mostKept / vertices.size(), mostPriced / options),
                    leastWidth, mostWidth);
}

namespace {
/// What the decided ends of a value give and want. Equal ones are one object.
struct Demand {
  Type from;
  SmallVector<Need> needs;
  /// Of one run.
  double cost = 0;
  /// A hash of the producer's axes, whatever its cuts.
  uint64_t outline = 0;
};

class Demands {
public:
  explicit Demands(CostModel &model) : model(model) {}

  const Demand *getEmpty() { return get({}); }

  const Demand *withProducer(const Demand *demand, Type type) {
    const Demand *&next = produced[{demand, type}];
    return next ? next : next = get({type, demand->needs});
  }

  const Demand *withConsumer(const Demand *demand, Need need) {
    const Demand *&next = consumed[{demand, need.type, need.isWritten}];
    if (next)
      return next;
    Demand more = *demand;
    if (need.type != demand->from && !llvm::is_contained(more.needs, need))
      more.needs.push_back(need);
    return next = get(more);
  }

private:
  const Demand *get(Demand demand) {
    llvm::erase_if(demand.needs,
                   [&](Need need) { return need.type == demand.from; });
    Key key{demand.from.getAsOpaquePointer(), {}};
    for (Need need : demand.needs)
      key.second.emplace_back(need.type.getAsOpaquePointer(), need.isWritten);
    llvm::sort(key.second);
    auto [entry, isNew] = known.try_emplace(key, demand);
    if (isNew) {
      entry->second.cost = getCost(demand);
      if (demand.from)
        for (const Partition &split : model.mesh.resolve(demand.from).dims)
          entry->second.outline =
              llvm::hash_combine(entry->second.outline, ArrayRef(split.axes));
    }
    return &entry->second;
  }

  /// Nothing can make a value partial, so none may be wanted so on trust.
  double getCost(const Demand &demand) {
    if (demand.from)
      return model.getReshardCost(demand.from, demand.needs);
    return llvm::any_of(demand.needs,
                        [&](Need need) {
                          return model.mesh.resolve(need.type).isPartial();
                        })
               ? std::numeric_limits<double>::infinity()
               : 0;
  }

  using Key =
      std::pair<const void *, std::vector<std::pair<const void *, bool>>>;

  CostModel &model;
  std::map<Key, Demand> known;
  DenseMap<std::pair<const Demand *, Type>, const Demand *> produced;
  DenseMap<std::tuple<const Demand *, Type, int>, const Demand *> consumed;
};

/// An open value in one plan.
struct Slot {
  const Demand *demand = nullptr;
  /// The estimate for its undecided ends.
  double ahead = 0;
};

struct Totals {
  double cost = 0, ahead = 0;
  /// Of the open values. A collision would only lose one plan.
  uint64_t hash = 0, outline = 0;
};

struct Plan : Totals {
  std::vector<Slot> slots;
};

/// A plan of the last beam, with one more decision.
struct Move {
  uint32_t parent, option;
};

class Search {
public:
  explicit Search(Network &network) : network(network), demands(network.model) {
    for (Vertex *vertex : network.order)
      for (size_t i = 0; i < vertex->node->rule.tensors.size(); ++i)
        ++undecidedEnds[vertex->node->getValue(i)];
  }

  double run() {
    std::vector<std::vector<Move>> history;
    for (Vertex *vertex : network.order)
      history.push_back(decide(*vertex));
    uint32_t index = 0;
    for (auto [vertex, moves] :
         llvm::reverse(llvm::zip(network.order, history))) {
      vertex->node->types = vertex->options[moves[index].option]->types;
      index = moves[index].parent;
    }
    return beam.front().cost;
  }

private:
  /// A value that the current vertex gives or takes.
  struct Touch {
    size_t slot;
    double runs;
    SmallVector<size_t, 1> tensors;
    bool closes = false;
    /// For each option, the estimate for the edges that it opens.
    SmallVector<double> opened;
    /// The edges from its producer, if that is already decided.
    SmallVector<Edge *, 1> arriving;
  };

  size_t getSlot(Value value) {
    auto [entry, isNew] = slotOf.try_emplace(value);
    if (isNew)
      entry->second =
          freeSlots.empty() ? slotCount++ : freeSlots.pop_back_val();
    return entry->second;
  }

  void findTouches(Vertex &vertex) {
    const Node &node = *vertex.node;
    llvm::SmallMapVector<Value, Touch, 4> byValue;
    for (size_t tensor = 0; tensor < node.rule.tensors.size(); ++tensor) {
      Value value = node.getValue(tensor);
      Touch &touch = byValue[value];
      touch.slot = getSlot(value);
      touch.runs = network.countRuns(value);
      touch.tensors.push_back(tensor);
      touch.closes = --undecidedEnds[value] == 0;
      touch.opened.resize(vertex.options.size());
    }
    for (Edge *edge : vertex.later) {
      size_t tensor = edge->getOwn(vertex).tensor;
      for (auto [ahead, option] :
           llvm::zip(byValue[node.getValue(tensor)].opened, vertex.options))
        ahead +=
            edge->getEstimate(vertex, option->types[tensor], network.model);
    }
    for (Edge *edge : vertex.earlier)
      if (edge->consumer.vertex == &vertex)
        byValue[node.getValue(edge->consumer.tensor)].arriving.push_back(edge);

    touches.clear();
    for (auto &[value, touch] : byValue) {
      if (touch.closes)
        freeSlots.push_back(touch.slot);
      touches.push_back(std::move(touch));
    }
  }

  static uint64_t hash(size_t slot, const Demand *demand) {
    return demand ? uint64_t(llvm::hash_combine(slot, demand)) : 0;
  }

  static uint64_t outline(const Demand *demand) {
    return demand ? demand->outline : 0;
  }

  /// The totals of `plan` after the decision. Stores the slots if asked.
  Totals apply(const Plan &plan, const Vertex &vertex, size_t index,
               std::vector<Slot> *slots = nullptr) {
    const Option &option = *vertex.options[index];
    Totals totals = plan;
    totals.cost += ownCosts[index];
    for (const Touch &touch : touches) {
      Slot old = plan.slots[touch.slot];
      Slot next{old.demand ? old.demand : empty, old.ahead};
      totals.cost -= touch.runs * next.demand->cost;
      for (Edge *edge : touch.arriving)
        next.ahead -= getArrival(edge, old.demand->from);
      for (size_t tensor : touch.tensors) {
        Type type = option.types[tensor];
        if (tensor < vertex.node->operands.size())
          next.demand = demands.withConsumer(next.demand, vertex.getNeed(type));
        else
          next = {demands.withProducer(next.demand, type), 0};
      }
      next.ahead += touch.opened[index];
      totals.cost += touch.runs * next.demand->cost;
      if (touch.closes)
        next = {};
      totals.ahead += next.ahead - old.ahead;
      totals.hash +=
          hash(touch.slot, next.demand) - hash(touch.slot, old.demand);
      totals.outline += outline(next.demand) - outline(old.demand);
      if (slots)
        (*slots)[touch.slot] = next;
    }
    return totals;
  }

  /// What was estimated for `edge` when its producer took `type`.
  double getArrival(Edge *edge, Type type) {
    auto [entry, isNew] = arrivals.try_emplace({edge, type});
    if (isNew)
      entry->second =
          edge->getEstimate(*edge->producer.vertex, type, network.model);
    return entry->second;
  }

  std::vector<Move> decide(Vertex &vertex) {
    findTouches(vertex);
    arrivals.clear();
    ownCosts = llvm::map_to_vector(vertex.options, [&](const Option *option) {
      return vertex.getOwnCost(*option, network.model);
    });
    std::vector<std::pair<Move, Totals>> candidates;
    DenseMap<uint64_t, size_t> byHash;
    for (auto [parent, plan] : llvm::enumerate(beam)) {
      plan.slots.resize(slotCount);
      for (size_t option = 0; option < vertex.options.size(); ++option) {
        Totals totals = apply(plan, vertex, option);
        if (!std::isfinite(totals.cost + totals.ahead))
          continue;
        std::pair candidate(Move{uint32_t(parent), uint32_t(option)}, totals);
        // The map keeps the largest keys for itself.
        auto [entry, isNew] =
            byHash.try_emplace(totals.hash >> 1, candidates.size());
        if (isNew)
          candidates.push_back(candidate);
        else if (totals.cost < candidates[entry->second].second.cost)
          candidates[entry->second] = candidate;
      }
    }
    llvm::stable_sort(candidates, [](const auto &a, const auto &b) {
      return a.second.cost + a.second.ahead < b.second.cost + b.second.ahead;
    });

    // An estimate can be too low for a whole family of plans, which would then
    // fill the beam. So the best of each outline goes first.
    DenseSet<uint64_t> outlines;
    std::vector<std::pair<Move, Totals>> chosen, others;
    for (const auto &candidate : candidates)
      (chosen.size() < width / 2 &&
               outlines.insert(candidate.second.outline >> 1).second
           ? chosen
           : others)
          .push_back(candidate);
    llvm::append_range(chosen,
                       ArrayRef(others).take_front(width - chosen.size()));

    std::vector<Plan> next;
    std::vector<Move> moves;
    for (const auto &[move, totals] : chosen) {
      next.push_back({totals, beam[move.parent].slots});
      apply(beam[move.parent], vertex, move.option, &next.back().slots);
      moves.push_back(move);
    }
    beam = std::move(next);
    return moves;
  }

  Network &network;
  Demands demands;
  const Demand *empty = demands.getEmpty();
  size_t width = chooseWidth(network.order), slotCount = 0;
  DenseMap<Value, int64_t> undecidedEnds;
  DenseMap<Value, size_t> slotOf;
  SmallVector<size_t> freeSlots;
  std::vector<Plan> beam = {Plan()};
  /// These are about the current vertex.
  SmallVector<double> ownCosts;
  SmallVector<Touch> touches;
  DenseMap<std::pair<Edge *, Type>, double> arrivals;
};
} // namespace

double suffuse::searchPlan(Network &network) { return Search(network).run(); }
