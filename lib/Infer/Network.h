//===- Network.h - Nodes in the order that they are decided ---------------===//

#ifndef SUFFUSE_LIB_INFER_NETWORK_H
#define SUFFUSE_LIB_INFER_NETWORK_H

#include "lib/Infer/Options.h"

#include <deque>

namespace suffuse {

struct Vertex;

/// What the part of the network behind one end of an edge would cost, for each
/// layout at that end. The least entry is 0.
using Estimate = SmallVector<std::pair<Type, double>>;

/// One use of a value.
struct Edge {
  struct End {
    Vertex *vertex;
    size_t tensor;
    Estimate estimate;
  };

  End &getOwn(const Vertex &vertex) {
    return producer.vertex == &vertex ? producer : consumer;
  }
  End &getOther(const Vertex &vertex) {
    return producer.vertex == &vertex ? consumer : producer;
  }

  /// What the far side costs at best, if `vertex` has `type` at its own end.
  double getEstimate(const Vertex &vertex, Type type, CostModel &model);

  End producer, consumer;
  /// How many reshards of the value this use pays for in a call. Users of one
  /// family are likely to share a halo, and all that are the same op a change
  /// of axes.
  double haloWeight = 1, weight = 1;
  /// Roughly, the elements that must move to give the value another layout.
  double stiffness = 0;
};

struct Vertex {
  double getOwnCost(const Option &option, const CostModel &model) const;
  Need getNeed(Type type) const { return {type, node->role == Node::Written}; }

  Node *node;
  /// Null if the node has no choice.
  Family *family = nullptr;
  /// One that is kept in any case, so that some plan always exists.
  const Option *fallback = nullptr;
  /// The best first.
  Options options;
  /// To vertices that are decided before it, and after it.
  SmallVector<Edge *> earlier, later;
  /// For a product, over how many ranks the user spread its data.
  double owedRanks = 1;
  double runs = 1, memoryShare = 1;
  /// For a weight, how often a call needs it.
  double uses = 0;
};

class Network {
public:
  Network(MutableArrayRef<Node> nodes, CostModel &model);

  /// How often a call would reshard `value`.
  double countRuns(Value value) const;

  /// In the order of decision.
  SmallVector<Vertex *> order;
  CostModel &model;

private:
  void addVertices(MutableArrayRef<Node> nodes);
  void findOwedRanks();
  void addEdges();
  void findOrder();

  /// The weights and their views, if weights are pooled.
  DenseMap<Value, double> usesOfWeights;
  std::deque<Vertex> vertices;
  std::deque<Edge> edges;
  std::deque<Family> families;
  std::deque<Option> pinnedOptions;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_NETWORK_H
