//===- MinCut.h - The cheapest way to part two nodes of a graph -----------===//

#ifndef SUFFUSE_LIB_COLLECT_MINCUT_H
#define SUFFUSE_LIB_COLLECT_MINCUT_H

#include <cstdint>
#include <limits>
#include <vector>

namespace suffuse {

class MinCut {
public:
  static constexpr int64_t source = 0, sink = 1;
  /// Leaves room to add many.
  static constexpr int64_t uncuttable = std::numeric_limits<int64_t>::max() / 4;

  int64_t addNode();
  void addEdge(int64_t from, int64_t to, int64_t capacity);

  /// For each node, whether it is on the sink's side of the cut that lies
  /// nearest the sink. Assumes that some cut is finite.
  std::vector<bool> solve();

private:
  /// Each edge lies next to its reverse.
  struct Edge {
    int64_t to, room;
  };

  void findDistancesToSink();
  int64_t push(int64_t node, int64_t most);

  std::vector<Edge> edges;
  std::vector<std::vector<int64_t>> leaving{2};
  std::vector<int64_t> distances;
  /// For each node, how many of its edges have no room left in this round.
  std::vector<size_t> exhausted;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_COLLECT_MINCUT_H
