//===- Anchors.h - The values that are computed only once -----------------===//

#ifndef SUFFUSE_LIB_FUSE_ANCHORS_H
#define SUFFUSE_LIB_FUSE_ANCHORS_H

#include "lib/Fuse/IndexMaps.h"

namespace suffuse {

/// An anchor is a fusible value with a place of its own in some kernel. Any
/// other fusible value is computed wherever it is used. So each anchor is the
/// root of an expression whose leaves are other anchors, or buffers.
class Anchors {
public:
  /// With `byLocation`, each location's floats pass through memory to the next.
  Anchors(Operation *function, bool byLocation);

  /// Whether ops at these two places may share a kernel.
  bool mayMeet(Location a, Location b) const { return !byLocation || a == b; }

  bool contains(Value value) const { return anchors.contains(value); }
  bool isLeaf(Value value) const {
    return contains(value) || !isFusible(value.getDefiningOp());
  }

  struct Read {
    Value leaf;
    /// Null if it depends on data, or if a product reads many.
    AffineExpr offset;
    /// The element at that offset.
    Index index;
  };

  /// What `anchor` reads for its element at `index`, or if it is a reduction,
  /// for its operand's.
  SmallVector<Read> getReads(Value anchor, const IndexSpace &space,
                             ArrayRef<AffineExpr> index) const;

private:
  bool isKeptApart(Operation *op) const;

  bool byLocation;
  DenseSet<Value> anchors;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_ANCHORS_H
