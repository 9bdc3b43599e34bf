//===- Sharding.cpp - Who holds which elements, and who sends them --------===//

#include "lib/Sharding/Sharding.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace suffuse {

Mesh::Mesh(std::vector<std::string> axisNames, std::vector<int64_t> axisSizes,
           std::vector<int64_t> rankList)
    : names(std::move(axisNames)), sizes(std::move(axisSizes)),
      strides(sizes.size()), ranks(std::move(rankList)) {
  int64_t count = 1;
  for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    strides[axis] = count;
    count *= sizes[axis];
  }
  if (ranks.empty()) {
    ranks.resize(count);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  cellOfRank.resize(count);
  for (int64_t cell = 0; cell < count; ++cell)
    cellOfRank[ranks[cell]] = cell;
}

int64_t Mesh::getSize(std::span<const int64_t> axes) const {
  int64_t size = 1;
  for (int64_t axis : axes)
    size *= sizes[axis];
  return size;
}

int64_t Mesh::getPosition(int64_t rank, std::span<const int64_t> axes) const {
  int64_t position = 0;
  for (int64_t axis : axes)
    position =
        position * sizes[axis] + cellOfRank[rank] / strides[axis] % sizes[axis];
  return position;
}

int64_t Mesh::move(int64_t rank, std::span<const int64_t> axes,
                   int64_t position) const {
  int64_t cell = cellOfRank[rank];
  for (int64_t i = std::ssize(axes) - 1; i >= 0; --i) {
    int64_t size = sizes[axes[i]], stride = strides[axes[i]];
    cell += (position % size - cell / stride % size) * stride;
    position /= size;
  }
  return ranks[cell];
}

Sharding Sharding::replicated(std::span<const int64_t> shape) {
  Sharding sharding{{shape.begin(), shape.end()}, {}, {}};
  for (int64_t extent : shape)
    sharding.dims.push_back(Partition::whole(extent));
  return sharding;
}

const Shard &Sharding::getShard(const Mesh &mesh, int64_t rank,
                                int64_t dim) const {
  return dims[dim].shards[mesh.getPosition(rank, dims[dim].axes)];
}

bool Sharding::isHeldBy(const Mesh &mesh, int64_t rank) const {
  for (int64_t dim = 0; dim < std::ssize(dims); ++dim)
    if (getShard(mesh, rank, dim).empty())
      return false;
  return isAtRoot(mesh, rank);
}

std::vector<int64_t> Sharding::getLocalShape(const Mesh &mesh,
                                             int64_t rank) const {
  std::vector<int64_t> local(dims.size());
  for (int64_t dim = 0; dim < std::ssize(dims); ++dim)
    local[dim] = sizeOf(getShard(mesh, rank, dim));
  return local;
}

int64_t Piece::getElementCount() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

namespace {
/// Consecutive indices of one dimension that come from one shard.
struct Run {
  int64_t shard, sourceStart, targetStart, size;
};
} // namespace

/// Covers `wanted` with runs, each from shard `own` if possible and otherwise
/// from another that has it.
static std::vector<Run> findRuns(const Partition &from, int64_t own,
                                 const Shard &wanted) {
  std::vector<Run> runs;
  int64_t targetStart = 0;
  // Takes the run at the start of `rest` from `shard`, if it holds that index.
  auto take = [&](int64_t shard, Interval &rest, int64_t limit) {
    int64_t stored = 0;
    for (Interval held : from.shards[shard]) {
      if (held.begin <= rest.begin && rest.begin < held.end) {
        int64_t size = std::min(held.end, limit) - rest.begin;
        runs.push_back(
            {shard, stored + rest.begin - held.begin, targetStart, size});
        targetStart += size;
        rest.begin += size;
        return true;
      }
      stored += held.size();
    }
    return false;
  };

  // Shards mostly ascend, so the search goes on from where it last ended.
  int64_t next = 0;
  for (Interval rest : wanted) {
    while (rest.size() > 0) {
      if (take(own, rest, rest.end))
        continue;
      int64_t ownResumes = rest.end;
      for (Interval held : from.shards[own])
        if (held.begin > rest.begin)
          ownResumes = std::min(ownResumes, held.begin);
      int64_t tried = 0, count = std::ssize(from.shards);
      for (; tried < count && !take(next, rest, ownResumes); ++tried)
        next = (next + 1) % count;
      if (tried == count)
        return runs;
    }
  }
  return runs;
}

std::vector<Piece> findPieces(const Mesh &mesh, const Sharding &from,
                              const Sharding &to, int64_t receiver) {
  if (!to.isHeldBy(mesh, receiver))
    return {};
  std::vector<Piece> pieces = {{from.moveToRoot(mesh, receiver)}};
  for (int64_t dim = 0; dim < std::ssize(from.dims); ++dim) {
    const Partition &partition = from.dims[dim];
    std::vector<Run> runs =
        findRuns(partition, mesh.getPosition(receiver, partition.axes),
                 to.getShard(mesh, receiver, dim));
    std::vector<Piece> refined;
    for (const Piece &outer : pieces) {
      for (const Run &run : runs) {
        Piece &piece = refined.emplace_back(outer);
        piece.sender = mesh.move(outer.sender, partition.axes, run.shard);
        piece.sourceStart.push_back(run.sourceStart);
        piece.targetStart.push_back(run.targetStart);
        piece.shape.push_back(run.size);
      }
    }
    pieces = std::move(refined);
  }
  return pieces;
}

bool covers(const Sharding &from, const Sharding &to) {
  bool isCovered = true;
  for (size_t dim = 0; dim < from.dims.size(); ++dim) {
    Shard held = unite(from.dims[dim].shards);
    bool wantsAny = false;
    for (const Shard &wanted : to.dims[dim].shards) {
      wantsAny |= !wanted.empty();
      isCovered &= countShared(held, wanted) == sizeOf(wanted);
    }
    if (!wantsAny)
      return true;
  }
  return isCovered;
}

bool isLocal(const Mesh &mesh, const Sharding &from, const Sharding &to) {
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
    if (!to.isHeldBy(mesh, rank))
      continue;
    if (!from.isAtRoot(mesh, rank))
      return false;
    for (int64_t dim = 0; dim < std::ssize(from.dims); ++dim) {
      const Shard &wanted = to.getShard(mesh, rank, dim);
      if (countShared(from.getShard(mesh, rank, dim), wanted) != sizeOf(wanted))
        return false;
    }
  }
  return true;
}

} // namespace suffuse
