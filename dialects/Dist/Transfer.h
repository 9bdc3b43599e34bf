//===- Transfer.h - What travels between two layouts ----------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_TRANSFER_H
#define SUFFUSE_DIALECTS_DIST_TRANSFER_H

#include "dialects/Dist/Layout.h"

namespace suffuse::dist {

/// In how many turns a ring of ranks passes round `extent` indices. Each turn
/// is code of its own, so a long ring takes several shards at once.
inline int64_t countRingTurns(int64_t ranks, int64_t extent) {
  return std::min<int64_t>({ranks, extent, 8});
}

/// What travels between two layouts. Partial terms are stacked along a new
/// first dimension, of which the receivers get all.
std::pair<Sharding, Sharding> getTransfer(const Mesh &mesh, const Layout &from,
                                          const Layout &to);

/// The axes that data travels along.
std::vector<int64_t> getTravelledAxes(const Mesh &mesh, const Sharding &from,
                                      const Sharding &to);

/// A move without the dimensions that it leaves whole. Tensors whose packings
/// are equal can travel as one, with those dimensions flattened and joined.
struct Packing {
  Packing(const MeshInfo &mesh, Type from, Type to);
  bool operator==(const Packing &other) const {
    return std::tie(from, to, element) ==
           std::tie(other.from, other.to, other.element);
  }

  Sharding from, to;
  Type element;
  /// The dimensions of the transfer that remain.
  Dims dims;
};

/// What takes a tensor from one layout to the other.
ExchangeKind classify(const Mesh &mesh, const Layout &from, const Layout &to);
/// The name of the op for that.
std::string getMoveName(const Mesh &mesh, const Layout &from, const Layout &to);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_TRANSFER_H
