//===- Network.cpp - Nodes in the order that they are decided -------------===//
//
// The order is the program's, except for side branches: a weight, a broadcast
// modulation, a table of rotations. Such a value can take any layout cheaply,
// so it is decided after all its users, when it is known what they want.
//
//===----------------------------------------------------------------------===//

#include "lib/Infer/Network.h"
#include "lib/Infer/Pooling.h"

using namespace suffuse;

/// An operand is a side branch if another is this much stiffer.
static constexpr double sideRatio = 8;
/// A value is a summary if it is this much smaller than what it comes from.
static constexpr double summaryRatio = 16;
/// An input that is not split can be sliced for nothing.
static constexpr double stiffnessOfUnsplit = 1.0 / 1024;

double Edge::getEstimate(const Vertex &vertex, Type type, CostModel &model) {
  const Estimate &estimate = getOther(vertex).estimate;
  double least = estimate.empty() ? 0 : std::numeric_limits<double>::infinity();
  for (auto [other, cost] : estimate) {
    if (cost >= least)
      continue;
    auto [from, to] = producer.vertex == &vertex ? std::pair(type, other)
                                                 : std::pair(other, type);
    CostModel::Quote quote = model.getQuote(from, consumer.vertex->getNeed(to));
    least = std::min(least, cost + quote.cost *
                                       (quote.keepsAxes ? haloWeight : weight));
  }
  return least;
}

double Vertex::getOwnCost(const Option &option, const CostModel &model) const {
  return memoryShare * option.memoryCost +
         (uses > 0 ? model.getPoolingCost(option.types.front(), uses) : 0) +
         runs *
             (option.cost + model.getIdleCost(node->rule.work, option.share,
                                              owedRanks, option.hasIdleRank));
}

Network::Network(MutableArrayRef<Node> nodes, CostModel &model) : model(model) {
  addVertices(nodes);
  findOwedRanks();
  addEdges();
  findOrder();
}

static double countUses(Value weight) {
  constexpr size_t maxSearched = 16;
  double uses = 0;
  SetVector<Operation *> users(weight.user_begin(), weight.user_end());
  for (size_t i = 0; i < users.size(); ++i) {
    Operation *user = users[i];
    if (user->getNumResults() == 0)
      continue;
    if (passesWeightOn(user) && !graph::enlarges(user) && i < maxSearched)
      users.insert_range(user->getUsers());
    else
      uses += countRepeats(user->getResult(0));
  }
  return uses;
}

double Network::countRuns(Value value) const {
  return std::max(countRepeats(value), usesOfWeights.lookup(value));
}

void Network::addVertices(MutableArrayRef<Node> nodes) {
  std::map<std::pair<Rule, SmallVector<const void *>>, Family *> byRule;
  DenseMap<Family *, double> members;
  for (Node &node : nodes) {
    Vertex &vertex = vertices.emplace_back(Vertex{&node});
    vertex.runs = countRepeats(node.getValue(node.rule.tensors.size() - 1));
    if (node.role == Node::Weight && model.settings.pooled > 0)
      vertex.uses = usesOfWeights[node.results.front()] =
          countUses(node.results.front());
    if (node.operands.size() == 1 && node.results.size() == 1)
      if (double uses = usesOfWeights.lookup(node.operands.front()->get());
          uses > 0 && passesWeightOn(node.operands.front()->getOwner()))
        usesOfWeights[node.results.front()] = uses;
    if (node.isPinned() && !node.hasFreeCuts && !node.isOpen) {
      vertex.fallback =
          &pinnedOptions.emplace_back(Option{nullptr, node.types, node.types});
      vertex.options = {vertex.fallback};
      continue;
    }
    SmallVector<const void *> elements;
    for (size_t tensor = 0; tensor < node.rule.tensors.size(); ++tensor)
      elements.push_back(elementOf(node.getValue(tensor)).getAsOpaquePointer());
    Family *&family = byRule[{node.rule, elements}];
    if (!family)
      family = &families.emplace_back(node, model);
    vertex.family = family;
    if (node.isPinned()) {
      const dist::Layout &pinned = model.mesh.resolve(node.types[0]);
      vertex.fallback = family->get({pinned.dims, pinned.rootAxes});
    } else {
      vertex.fallback = family->getReplicated();
    }
    vertex.options = {vertex.fallback};
    ++members[family];
  }
  // Ops of a kind run one after the other, in the same memory.
  for (Vertex &vertex : vertices)
    if (vertex.family && vertex.node->role == Node::Op)
      vertex.memoryShare = 1 / members[vertex.family];
}

/// Over how many ranks `axis` spreads a layout, which is fewer than it has
/// where shards are uneven or empty.
static double getSpread(const Mesh &mesh, const Sharding &layout,
                        int64_t axis) {
  for (auto [split, extent] : llvm::zip(layout.dims, layout.shape)) {
    if (!llvm::is_contained(split.axes, axis))
      continue;
    double use =
        static_cast<double>(extent) / getLargest(split) / split.shards.size();
    return mesh.getSizes()[axis] * std::pow(use, 1.0 / split.axes.size());
  }
  return 1;
}

/// An axis carries on from a pinned tensor to all that is computed from it, but
/// not through a summary of it, such as a mean. Along an axis with link
/// figures, those alone decide.
void Network::findOwedRanks() {
  struct Origin {
    double spread = 1, elements = 0;
  };
  const dist::MeshInfo &mesh = model.mesh;
  double largestInput = 0;
  for (Vertex &vertex : vertices)
    if (vertex.node->role == Node::Argument)
      largestInput = std::max(largestInput, vertex.node->rule.work);

  for (auto [axis, size] : llvm::enumerate(mesh.getSizes())) {
    if (mesh.getLink(axis) || model.settings.stageAxis == axis)
      continue;
    DenseMap<Value, Origin> origins;
    for (Vertex &vertex : vertices) {
      const Node &node = *vertex.node;
      Origin origin;
      for (OpOperand *operand : node.operands)
        if (Origin other = origins.lookup(operand->get());
            other.spread > origin.spread)
          origin = other;
      if (node.isPinned() &&
          (!node.isOpen || dist::splitsOver(mesh.resolve(node.types[0]), axis)))
        origin = {getSpread(mesh, mesh.resolve(node.types[0]), axis),
                  node.rule.work};
      else if (node.role == Node::Argument && model.settings.isAuto)
        origin = {static_cast<double>(size), largestInput};
      if (node.rule.isProduct)
        vertex.owedRanks *= origin.spread;
      for (Value result : node.results)
        if (countOf(result) * summaryRatio >= origin.elements)
          origins[result] = origin;
    }
  }
}

/// How stiff the results of `node` are by themselves, relative to their size.
static double getOwnStiffness(const Node &node, const dist::MeshInfo &mesh) {
  if (node.role == Node::Written) {
    return mesh.resolve(node.types.front()).isReplicated() ? stiffnessOfUnsplit
                                                           : 1;
  }
  bool isCarried =
      node.results.size() > 1 && isa<BlockArgument>(node.results.back());
  return isCarried ? 1 : node.role == Node::Argument ? stiffnessOfUnsplit : 0;
}

void Network::addEdges() {
  DenseMap<Value, Edge::End> producers;
  DenseMap<Value, double> stiffness;
  DenseMap<std::pair<Value, Family *>, double> usersOfFamily;
  DenseMap<std::pair<Value, OperationName>, double> usersOfName;
  for (Vertex &vertex : vertices) {
    const Node &node = *vertex.node;
    double inherited = 0;
    for (OpOperand *operand : node.operands) {
      inherited = std::max(inherited, stiffness.lookup(operand->get()));
      ++usersOfFamily[{operand->get(), vertex.family}];
      ++usersOfName[{operand->get(), operand->getOwner()->getName()}];
    }
    for (auto [index, result] : llvm::enumerate(node.results)) {
      double count = countOf(result);
      producers[result] = {&vertex, node.operands.size() + index};
      stiffness[result] = std::max(std::min(inherited, count),
                                   count * getOwnStiffness(node, model.mesh));
    }
  }
  for (Vertex &vertex : vertices) {
    for (auto [index, operand] : llvm::enumerate(vertex.node->operands)) {
      Value value = operand->get();
      if (producers.at(value).vertex != &vertex)
        edges.push_back(
            {producers.at(value),
             {&vertex, index},
             countRuns(value) / usersOfFamily[{value, vertex.family}],
             countRuns(value) /
                 usersOfName[{value, operand->getOwner()->getName()}],
             stiffness[value]});
    }
  }
}

void Network::findOrder() {
  DenseMap<Vertex *, SmallVector<Edge *>> uses;
  DenseMap<Vertex *, double> stiffest;
  for (Edge &edge : edges) {
    uses[edge.producer.vertex].push_back(&edge);
    double &most = stiffest[edge.consumer.vertex];
    most = std::max(most, edge.stiffness);
  }

  // The place of a vertex in the program, and how far behind it another comes.
  DenseMap<Vertex *, std::pair<int64_t, int64_t>> places;
  for (int64_t index = std::ssize(vertices) - 1; index >= 0; --index) {
    Vertex *vertex = &vertices[index];
    std::pair<int64_t, int64_t> last;
    bool isSide = !uses[vertex].empty();
    for (Edge *edge : uses[vertex]) {
      auto user = places.find(edge->consumer.vertex);
      isSide = isSide && user != places.end() &&
               (user->second.second > 0 ||
                edge->stiffness * sideRatio < stiffest[user->first]);
      if (isSide)
        last = std::max(last, user->second);
    }
    places[vertex] = {isSide ? last.first : index,
                      isSide ? last.second + 1 : 0};
  }

  for (Vertex &vertex : vertices)
    order.push_back(&vertex);
  llvm::stable_sort(
      order, [&](Vertex *a, Vertex *b) { return places[a] < places[b]; });
  for (Edge &edge : edges) {
    Vertex *first = edge.producer.vertex, *second = edge.consumer.vertex;
    if (places[second] < places[first])
      std::swap(first, second);
    first->later.push_back(&edge);
    second->earlier.push_back(&edge);
  }
}
