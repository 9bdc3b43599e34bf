//===- Groups.cpp - Which anchors share a kernel --------------------------===//
//
// In program order, each anchor starts a group and then absorbs the open groups
// that it reads from, or that read the same large buffer. It may do so where
// the domains agree and it reads each of their members at that member's own
// element, which is then at hand without memory. A row's statistic that is
// broadcast back over the row passes this test, so a norm and its neighbours
// become one kernel.
//
// Nothing outside has read an open group, so moving it down to its last member
// is safe, and no cycle between kernels can form.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/Groups.h"

using namespace suffuse;

/// The dimensions of `shape` that do not have extent 1, except `dropped`.
static Dims getProperDims(ArrayRef<int64_t> shape,
                          ArrayRef<int64_t> dropped = {}) {
  Dims dims = otherDims(std::ssize(shape), dropped);
  llvm::erase_if(dims, [&](int64_t dim) { return shape[dim] == 1; });
  return dims;
}

Index Group::getIndex(Value member, ArrayRef<AffineExpr> point) const {
  if (shapeOf(member).equals(shape))
    return Index(point);
  Index index(rankOf(member), getAffineConstantExpr(0, member.getContext()));
  for (auto [to, from] : llvm::zip_equal(getProperDims(shapeOf(member)),
                                         getProperDims(shape, *reduced)))
    index[to] = point[from];
  return index;
}

/// Whether `value` has one element for each row of `group`, in the rows' order.
static bool isRowOf(Value value, const Group &group) {
  if (!group.reduced)
    return false;
  Dims own = getProperDims(shapeOf(value));
  Dims kept = getProperDims(group.shape, *group.reduced);
  Dims ownOrder =
      plan::dropDims(plan::getOrder(value), otherDims(rankOf(value), own));
  Dims keptOrder =
      plan::dropDims(group.order, otherDims(std::ssize(group.shape), kept));
  return pick(shapeOf(value), own) == pick<int64_t>(group.shape, kept) &&
         ownOrder == keptOrder;
}

namespace {
class Grouper {
public:
  Grouper(Grouping &result, const Anchors &anchors)
      : result(result), anchors(anchors) {}

  void visit(Operation *op) {
    if (!isFusible(op)) {
      for (Value operand : op->getOperands())
        readFromOutside(operand);
      return;
    }
    Value value = op->getResult(0);
    if (anchors.contains(value) && !tryAlias(value))
      addToGroup(value);
  }

private:
  void readFromOutside(Value value) {
    if (Group *group = groupOf.lookup(value)) {
      group->isOpen = false;
      result.stored.insert(value);
    }
  }

  /// A view that leaves a dense stretch of its source as it lies is no copy.
  bool tryAlias(Value value) {
    IndexSpace space(value.getContext(), shapeOf(value));
    Value source = value;
    Index index = space.getPoint();
    do {
      Operation *op = source.getDefiningOp();
      if (!isView(op) || op->getNumOperands() != 1)
        return false;
      index = space.getOperandIndex(op->getOpOperand(0), index);
      source = op->getOperand(0);
    } while (!anchors.isLeaf(source));

    auto offset = dyn_cast<AffineConstantExpr>(
        plan::simplifyPosition(space.getOffset(source, index) -
                                   space.getOffset(value, space.getPoint()),
                               space.extents));
    if (!offset)
      return false;
    result.aliases.push_back({value, source, offset.getValue()});
    readFromOutside(source);
    return true;
  }

  SmallVector<Anchors::Read> getReads(Value anchor, const Group &group) const {
    IndexSpace space(anchor.getContext(), group.shape);
    Index point = space.getPoint();
    return anchors.getReads(anchor, space,
                            anchor.getDefiningOp<graph::ReduceOp>()
                                ? point
                                : group.getIndex(anchor, point));
  }

  void addToGroup(Value anchor) {
    auto reduce = anchor.getDefiningOp<graph::ReduceOp>();
    Value domain = reduce ? reduce.getInput() : anchor;
    Group &group = result.groups.emplace_back(
        Group{Dims(shapeOf(domain)), plan::getOrder(domain)});
    if (reduce)
      group.reduced = Dims(reduce.getDims());
    group.members.push_back(anchor);
    groupOf[anchor] = &group;

    SmallVector<Anchors::Read> reads = getReads(anchor, group);
    for (const Anchors::Read &read : reads)
      tryAbsorb(group, groupOf.lookup(read.leaf), anchor);
    for (const Anchors::Read &read : reads) {
      if (countOf(read.leaf) == countOf(domain)) {
        tryAbsorb(group, groupOf.lookup(lastReader.lookup(read.leaf)), anchor);
        lastReader[read.leaf] = anchor;
      }
    }
    for (const Anchors::Read &read : reads)
      if (groupOf.lookup(read.leaf) != &group)
        readFromOutside(read.leaf);
  }

  /// Moves the members of `other` to `group`, which `anchor` has just started.
  void tryAbsorb(Group &group, Group *other, Value anchor) {
    if (!other || other == &group || !other->isOpen ||
        other->members.front().getParentBlock() != anchor.getParentBlock())
      return;
    Group merged = *other;
    if (group.shape == other->shape &&
        plan::isSameOrder(group.shape, group.order, other->order)) {
      if (group.reduced && other->reduced && group.reduced != other->reduced)
        return;
      if (group.reduced)
        merged.reduced = group.reduced;
    } else if (group.members.size() > 1 || group.reduced ||
               !isRowOf(anchor, *other)) {
      return;
    }

    IndexSpace space(anchor.getContext(), merged.shape);
    for (auto [leaf, offset] : getReads(anchor, merged))
      if (groupOf.lookup(leaf) == other &&
          offset !=
              space.getOffset(leaf, merged.getIndex(leaf, space.getPoint())))
        return;

    merged.members.append(group.members);
    llvm::sort(merged.members, [](Value a, Value b) {
      return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
    });
    group = std::move(merged);
    for (Value member : std::exchange(other->members, {}))
      groupOf[member] = &group;
  }

  Grouping &result;
  const Anchors &anchors;
  DenseMap<Value, Group *> groupOf;
  /// For a buffer, the latest anchor that reads all of it.
  DenseMap<Value, Value> lastReader;
};
} // namespace

Grouping::Grouping(Operation *function, const Anchors &anchors) {
  Grouper grouper(*this, anchors);
  function->walk<WalkOrder::PreOrder>(
      [&](Operation *op) { grouper.visit(op); });
  groups.remove_if([&](const Group &group) {
    return llvm::none_of(group.members,
                         [&](Value member) { return stored.contains(member); });
  });
}
