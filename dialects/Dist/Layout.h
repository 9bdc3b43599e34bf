//===- Layout.h - Layouts resolved against their mesh ---------------------===//
//
// An attribute names axes and may leave its bounds to `torch.chunk`. The passes
// work on the resolved form, in which every interval is explicit.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_LAYOUT_H
#define SUFFUSE_DIALECTS_DIST_LAYOUT_H

#include "dialects/Dist/Dist.h"
#include "lib/Bundle/Sharding.h"

namespace suffuse::dist {

struct Layout : Sharding {
  std::vector<int64_t> partialAxes;
  /// Sum, unless the layout is partial.
  graph::Reduction reduction = graph::Reduction::Sum;

  bool isPartial() const { return !partialAxes.empty(); }
  auto operator<=>(const Layout &) const = default;
};

/// A module's mesh, which translates between the two forms.
class MeshInfo : public Mesh {
public:
  explicit MeshInfo(MeshOp op);
  /// Assumes that `module` declares exactly one mesh.
  static MeshInfo of(ModuleOp module);

  std::vector<int64_t> findAxes(ArrayRef<StringAttr> names) const;
  Layout resolve(LayoutAttr attr, ArrayRef<int64_t> shape) const;
  /// Assumes that the tensor type's encoding is a layout.
  const Layout &resolve(Type type) const;
  /// Equal layouts give the same type.
  RankedTensorType getType(const Layout &layout, Type elementType) const;

private:
  StringAttr name;
  mutable DenseMap<Type, std::unique_ptr<Layout>> resolved;
};

/// Checks `attr` against the mesh that it names and the `type` that it lays
/// out.
LogicalResult verifyLayout(Operation *user, LayoutAttr attr, Type type);

/// Whether some shard holds each index of [0, extent).
bool covers(const Partition &partition, int64_t extent);
/// Whether exactly one shard does.
bool tiles(const Partition &partition, int64_t extent);

/// Whether one of `axes` splits a dimension.
bool splitsOver(const Sharding &layout, ArrayRef<int64_t> axes);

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

/// The name of the op that takes a tensor from one layout to the other.
StringRef classify(const Mesh &mesh, const Layout &from, const Layout &to);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_LAYOUT_H
