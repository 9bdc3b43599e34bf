//===- Sharding.h - Who holds which elements, and who sends them ----------===//
//
// All data movement derives from intersecting intervals. The compiler prices a
// reshard and the runtime performs it from the same list of pieces.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_SHARDING_SHARDING_H
#define SUFFUSE_LIB_SHARDING_SHARDING_H

#include "lib/Sharding/Shard.h"

#include <string>

namespace suffuse {

/// Ranks arranged along named axes.
class Mesh {
public:
  /// `ranks` fills the mesh in row-major order; empty means 0, 1, 2, ...
  Mesh(std::vector<std::string> names, std::vector<int64_t> sizes,
       std::vector<int64_t> ranks = {});

  const std::vector<std::string> &getNames() const { return names; }
  const std::vector<int64_t> &getSizes() const { return sizes; }
  const std::vector<int64_t> &getRanks() const { return ranks; }
  int64_t getRankCount() const { return ranks.size(); }

  /// The number of positions along `axes` taken together.
  int64_t getSize(std::span<const int64_t> axes) const;
  /// The position of `rank` along `axes`, of which the first varies slowest.
  int64_t getPosition(int64_t rank, std::span<const int64_t> axes) const;
  /// The rank at `position` along `axes`, and with `rank` along all others.
  int64_t move(int64_t rank, std::span<const int64_t> axes,
               int64_t position) const;

private:
  std::vector<std::string> names;
  std::vector<int64_t> sizes, strides, ranks, cellOfRank;
};

/// How one dimension is divided: one shard for each position along `axes`.
/// Shards may be uneven or empty, overlap, and leave indices out.
struct Partition {
  std::vector<int64_t> axes;
  std::vector<Shard> shards;

  static Partition whole(int64_t extent) { return {{}, chunk(extent, 1)}; }
  auto operator<=>(const Partition &) const = default;
};

/// Where the elements of a tensor lie. Along `rootAxes`, taken together, only
/// `rootPosition` holds any; along axes that are not named at all they are
/// replicated.
struct Sharding {
  std::vector<int64_t> shape;
  std::vector<Partition> dims;
  std::vector<int64_t> rootAxes;
  /// Other than 0 only for what a stage of a pipeline holds.
  int64_t rootPosition = 0;

  static Sharding replicated(std::span<const int64_t> shape);

  /// The rank at the root, and with `rank` along all other axes.
  int64_t moveToRoot(const Mesh &mesh, int64_t rank) const {
    return mesh.move(rank, rootAxes, rootPosition);
  }
  bool isAtRoot(const Mesh &mesh, int64_t rank) const {
    return mesh.getPosition(rank, rootAxes) == rootPosition;
  }
  const Shard &getShard(const Mesh &mesh, int64_t rank, int64_t dim) const;
  /// Whether `rank` holds at least one element.
  bool isHeldBy(const Mesh &mesh, int64_t rank) const;
  /// The shape of the part that `rank` holds, provided that it holds one.
  std::vector<int64_t> getLocalShape(const Mesh &mesh, int64_t rank) const;

  auto operator<=>(const Sharding &) const = default;
};

/// A box of elements that one rank copies from another, or from itself.
struct Piece {
  int64_t sender = 0;
  /// Where the box starts in the sender's and in the receiver's local tensor.
  std::vector<int64_t> sourceStart, targetStart;
  std::vector<int64_t> shape;

  int64_t getElementCount() const;
};

/// The pieces that make up `receiver`'s part of `to`, each element once. A rank
/// takes what it can from itself, and the rest from holders that share its
/// position on the replicated axes. Assumes that `from` covers `to`.
std::vector<Piece> findPieces(const Mesh &mesh, const Sharding &from,
                              const Sharding &to, int64_t receiver);

/// Whether each element of `to` is held somewhere in `from`.
bool covers(const Sharding &from, const Sharding &to);
/// Whether each rank already holds, in `from`, its part of `to`.
bool isLocal(const Mesh &mesh, const Sharding &from, const Sharding &to);

/// For each rank, the elements that it sends to other ranks.
std::vector<int64_t> countElementsSent(const Mesh &mesh, const Sharding &from,
                                       const Sharding &to);

} // namespace suffuse

#endif // SUFFUSE_LIB_SHARDING_SHARDING_H
