//===- MinCut.cpp - The least cut, by Dinitz's maximum flow ---------------===//

#include "lib/Collect/MinCut.h"

#include <algorithm>

using namespace suffuse;

int64_t MinCut::addNode() {
  leaving.emplace_back();
  return std::ssize(leaving) - 1;
}

void MinCut::addEdge(int64_t from, int64_t to, int64_t capacity) {
  leaving[from].push_back(std::ssize(edges));
  edges.push_back({to, capacity});
  leaving[to].push_back(std::ssize(edges));
  edges.push_back({from, 0});
}

void MinCut::findDistancesToSink() {
  distances.assign(leaving.size(), -1);
  distances[sink] = 0;
  std::vector<int64_t> reached = {sink};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (int64_t edge : leaving[reached[i]]) {
      int64_t from = edges[edge].to;
      if (edges[edge ^ 1].room > 0 && distances[from] < 0) {
        distances[from] = distances[reached[i]] + 1;
        reached.push_back(from);
      }
    }
  }
}

int64_t MinCut::push(int64_t node, int64_t most) {
  if (node == sink)
    return most;
  for (size_t &next = exhausted[node]; next < leaving[node].size(); ++next) {
    int64_t edge = leaving[node][next];
    auto [to, room] = edges[edge];
    if (room == 0 || distances[to] != distances[node] - 1)
      continue;
    if (int64_t pushed = push(to, std::min(most, room))) {
      edges[edge].room -= pushed;
      edges[edge ^ 1].room += pushed;
      return pushed;
    }
  }
  return 0;
}

std::vector<bool> MinCut::solve() {
  for (findDistancesToSink(); distances[source] >= 0; findDistancesToSink()) {
    exhausted.assign(leaving.size(), 0);
    while (push(source, uncuttable) > 0)
      ;
  }
  std::vector<bool> sides;
  sides.reserve(distances.size());
  for (int64_t distance : distances)
    sides.push_back(distance >= 0);
  return sides;
}
