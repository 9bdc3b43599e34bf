//===- Layout.h - Layouts resolved against their mesh ---------------------===//
//
// An attribute names axes and may leave its bounds to `torch.chunk`. The passes
// work on the resolved form, in which every interval is explicit.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_LAYOUT_H
#define SUFFUSE_DIALECTS_DIST_LAYOUT_H

#include "dialects/Dist/Dist.h"
#include "lib/Sharding/Sharding.h"

namespace suffuse::dist {

struct Layout : Sharding {
  std::vector<int64_t> partialAxes;
  /// Sum, unless the layout is partial.
  graph::Reduction reduction = graph::Reduction::Sum;

  bool isPartial() const { return !partialAxes.empty(); }
  /// Whether every rank has all of it, or of its own term.
  bool hasWholeTerms() const {
    return static_cast<const Sharding &>(*this) == replicated(shape);
  }
  /// Whether every rank has all of it.
  bool isReplicated() const { return *this == Layout{replicated(shape)}; }
  auto operator<=>(const Layout &) const = default;
};

/// In seconds, and in bytes for each second.
struct Link {
  double latency, bandwidth;
};

/// A module's mesh, which translates between the two forms.
class MeshInfo : public Mesh {
public:
  explicit MeshInfo(MeshOp op);
  /// Assumes that `module` declares exactly one mesh.
  static MeshInfo of(ModuleOp module);
  /// Assumes that the mesh of a layout that `user` has exists.
  static MeshInfo of(Operation *user, LayoutAttr layout);

  std::vector<int64_t> findAxes(ArrayRef<StringAttr> names) const;
  Layout resolve(LayoutAttr attr, ArrayRef<int64_t> shape) const;
  /// Assumes that the tensor type's encoding is a layout.
  const Layout &resolve(Type type) const;
  /// Equal layouts give the same type.
  RankedTensorType getType(const Layout &layout, Type elementType) const;
  /// None unless the user has given figures for `axis`.
  std::optional<Link> getLink(int64_t axis) const;

private:
  StringAttr name;
  ArrayAttr links;
  mutable DenseMap<Type, std::unique_ptr<Layout>> resolved;
};

/// Checks `attr` against the mesh that it names and the `type` that it lays
/// out.
LogicalResult verifyLayout(Operation *user, LayoutAttr attr, Type type);

/// Whether some shard holds each index of [0, extent).
bool covers(const Partition &partition, int64_t extent);
/// Whether exactly one shard does.
bool tiles(const Partition &partition, int64_t extent);

bool intersects(ArrayRef<int64_t> axes, ArrayRef<int64_t> others);
/// Whether one of `axes` splits a dimension.
bool splitsOver(const Sharding &layout, ArrayRef<int64_t> axes);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_LAYOUT_H
