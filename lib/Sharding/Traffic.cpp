//===- Traffic.cpp - How much each rank sends -----------------------------===//
//
// An all-to-all among n ranks has n * n pieces, too many to list for each plan
// that the compiler weighs. Unless the source's shards overlap, though, a rank
// sends whatever its receivers want of its part, and that is a product with one
// sum for each dimension.
//
//===----------------------------------------------------------------------===//

#include "lib/Sharding/Sharding.h"

#include <algorithm>
#include <numeric>

namespace suffuse {

namespace {
/// Points on a line.
class Points {
public:
  void add(int64_t point) { points.push_back(point); }
  void finish() {
    if (!std::ranges::is_sorted(points))
      std::ranges::sort(points);
    sums.resize(points.size() + 1);
    std::partial_sum(points.begin(), points.end(), sums.begin() + 1);
  }

  /// The distances to `place` from all points before it, added up.
  int64_t sumDistances(int64_t place) const {
    int64_t count = std::ranges::lower_bound(points, place) - points.begin();
    return count * place - sums[count];
  }

private:
  std::vector<int64_t> points, sums;
};

/// What some receivers want of one dimension, counted once for each of them.
struct Demand {
  int64_t countBelow(int64_t index) const {
    return begins.sumDistances(index) - ends.sumDistances(index);
  }
  int64_t countWithin(const Shard &shard) const {
    int64_t count = 0;
    for (Interval interval : shard)
      count += countBelow(interval.end) - countBelow(interval.begin);
    return count;
  }

  Points begins, ends;
};

/// The mesh axes along which a rank serves others. Along the rest the source is
/// replicated, and each receiver has a holder at its own position.
class Reach {
public:
  Reach(const Mesh &mesh, const Sharding &from)
      : isServed(mesh.getSizes().size()) {
    for (int64_t axis : from.rootAxes)
      isServed[axis] = true;
    for (const Partition &partition : from.dims)
      for (int64_t axis : partition.axes)
        isServed[axis] = true;
  }

  std::vector<int64_t> getUnserved(std::vector<int64_t> axes) const {
    std::erase_if(axes, [&](int64_t axis) { return isServed[axis]; });
    return axes;
  }

  /// How many of a rank's receivers want the same part of `to`.
  int64_t countCopies(const Mesh &mesh, const Sharding &to) const {
    auto getServedSize = [&](const std::vector<int64_t> &axes) {
      return mesh.getSize(axes) / mesh.getSize(getUnserved(axes));
    };
    std::vector<int64_t> all(isServed.size());
    std::iota(all.begin(), all.end(), 0);
    int64_t copies = getServedSize(all) / getServedSize(to.rootAxes);
    for (const Partition &partition : to.dims)
      copies /= getServedSize(partition.axes);
    return copies;
  }

private:
  std::vector<bool> isServed;
};
} // namespace

/// One for each position along `apart`, which are some of the partition's axes.
static std::vector<Demand> getDemands(const Mesh &mesh, const Partition &to,
                                      const std::vector<int64_t> &apart) {
  std::vector<Demand> demands(mesh.getSize(apart));
  for (int64_t position = 0; position < std::ssize(to.shards); ++position) {
    Demand &demand =
        demands[mesh.getPosition(mesh.move(0, to.axes, position), apart)];
    for (Interval interval : to.shards[position]) {
      demand.begins.add(interval.begin);
      demand.ends.add(interval.end);
    }
  }
  for (Demand &demand : demands) {
    demand.begins.finish();
    demand.ends.finish();
  }
  return demands;
}

static bool hasOverlaps(const Partition &partition) {
  int64_t held = 0;
  for (const Shard &shard : partition.shards)
    held += sizeOf(shard);
  return held > sizeOf(unite(partition.shards));
}

static std::vector<int64_t>
countByPieces(const Mesh &mesh, const Sharding &from, const Sharding &to) {
  std::vector<int64_t> sent(mesh.getRankCount());
  for (int64_t receiver = 0; receiver < mesh.getRankCount(); ++receiver)
    for (const Piece &piece : findPieces(mesh, from, to, receiver))
      if (piece.sender != receiver)
        sent[piece.sender] += piece.getElementCount();
  return sent;
}

std::vector<int64_t> countElementsSent(const Mesh &mesh, const Sharding &from,
                                       const Sharding &to) {
  if (std::ranges::any_of(from.dims, hasOverlaps))
    return countByPieces(mesh, from, to);

  Reach reach(mesh, from);
  int64_t ranks = mesh.getRankCount(), copies = reach.countCopies(mesh, to);
  int64_t unsplit = 1;
  std::vector<int64_t> wanted(ranks), kept(ranks);
  std::vector<int64_t> unservedRoots = reach.getUnserved(to.rootAxes);
  int64_t root = mesh.getPosition(to.moveToRoot(mesh, 0), unservedRoots);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (!from.isAtRoot(mesh, rank))
      continue;
    wanted[rank] = mesh.getPosition(rank, unservedRoots) == root ? copies : 0;
    kept[rank] = to.isAtRoot(mesh, rank);
  }

  for (int64_t dim = 0; dim < std::ssize(from.dims); ++dim) {
    const Partition &source = from.dims[dim], &target = to.dims[dim];
    if (source.axes.empty() && target.axes.empty()) {
      unsplit *= countShared(source.shards[0], target.shards[0]);
      continue;
    }
    std::vector<int64_t> apart = reach.getUnserved(target.axes);
    std::vector<Demand> demands = getDemands(mesh, target, apart);
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const Shard &held = from.getShard(mesh, rank, dim);
      wanted[rank] *= demands[mesh.getPosition(rank, apart)].countWithin(held);
      kept[rank] *= countShared(held, to.getShard(mesh, rank, dim));
    }
  }
  for (int64_t rank = 0; rank < ranks; ++rank)
    wanted[rank] = (wanted[rank] - kept[rank]) * unsplit;
  return wanted;
}

} // namespace suffuse
