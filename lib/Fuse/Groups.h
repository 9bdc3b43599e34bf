//===- Groups.h - Which anchors share a kernel ----------------------------===//

#ifndef SUFFUSE_LIB_FUSE_GROUPS_H
#define SUFFUSE_LIB_FUSE_GROUPS_H

#include "lib/Fuse/Anchors.h"

#include <list>

namespace suffuse {

/// Anchors over one domain. A member has an element for each point of the
/// domain, perhaps in another shape, or for each row, which is what is left
/// without the reduced dimensions.
struct Group {
  Dims shape, order;
  std::optional<Dims> reduced;
  /// A group with a product is its epilogue, whose only reductions are those
  /// of TileSums.h.
  plan::ProductOp product;
  /// Each after those that it reads.
  SmallVector<Value> members;
  /// The kernel runs just before this op, after any earlier group there.
  Operation *position = nullptr;
  /// Members can join until something outside reads one.
  bool isOpen = true;

  /// The element of `member` at a point of the domain.
  Index getIndex(Value member, const IndexSpace &space,
                 ArrayRef<AffineExpr> point) const;
  bool sumsTiles(Value member) const {
    return product && member.getDefiningOp<graph::ReduceOp>();
  }
  bool hasPoints(Value member) const {
    return countOf(member) == suffuse::product(shape);
  }
};

/// An anchor that is already in memory, inside `source`.
struct Alias {
  Value value, source;
  int64_t offset;
};

struct Grouping {
  Grouping(Operation *function, const Anchors &anchors);

  std::list<Group> groups;
  SmallVector<Alias> aliases;
  /// The members that are read outside their group.
  DenseSet<Value> stored;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_GROUPS_H
