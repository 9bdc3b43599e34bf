//===- Groups.cpp - Which anchors share a kernel --------------------------===//
//
// In program order, each anchor starts a group and then absorbs the open groups
// that it reads from, or that read the same data. It may do so where the
// domains agree and it reads each of their members at that member's own
// element, which is then at hand without memory. A row's statistic that is
// broadcast back over the row passes this test, so a norm and its neighbours
// become one kernel.
//
// On a CPU, a product starts a group too, and what joins it is its epilogue.
//
// Later anchors that are ready and fit are then taken out of turn, before some
// op between closes the group: a sum of squares joins the plain sum, even if
// the program divides that one first.
//
// Nothing outside has read an open group, so moving it down is safe, and no
// cycle between kernels can form.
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

/// A view that leaves a dense stretch of its source as it lies is no copy.
static std::optional<Alias> findAlias(Value value, const Anchors &anchors) {
  IndexSpace space(value.getContext(), shapeOf(value));
  Value source = value;
  Index index = space.getPoint();
  do {
    Operation *op = source.getDefiningOp();
    if (!isView(op) || op->getNumOperands() != 1)
      return std::nullopt;
    index = space.getOperandIndex(op->getOpOperand(0), index);
    source = op->getOperand(0);
  } while (!anchors.isLeaf(source));

  auto offset = dyn_cast<AffineConstantExpr>(plan::simplifyPosition(
      space.getOffset(source, index) - space.getOffset(value, space.getPoint()),
      space.extents));
  if (!offset)
    return std::nullopt;
  return Alias{value, source, offset.getValue()};
}

/// The group of `anchor` alone.
static Group startGroup(Value anchor) {
  auto reduce = anchor.getDefiningOp<graph::ReduceOp>();
  Value domain = reduce ? reduce.getInput() : anchor;
  Group group{Dims(shapeOf(domain)), plan::getOrder(domain)};
  if (reduce)
    group.reduced = Dims(reduce.getDims());
  group.product = anchor.getDefiningOp<plan::ProductOp>();
  group.members.push_back(anchor);
  return group;
}

namespace {
class Grouper {
public:
  Grouper(Grouping &result, Operation *function, const Anchors &anchors)
      : result(result), anchors(anchors) {
    int64_t turn = 0;
    function->walk([&](Operation *op) {
      if (auto exchange = dyn_cast<dist::ExchangeOp>(op))
        turn += !exchange.getInput() || !exchange.getResult();
      if (!isFusible(op) || !anchors.contains(op->getResult(0)))
        return;
      Value anchor = op->getResult(0);
      turns[anchor] = turn;
      if (std::optional<Alias> alias = findAlias(anchor, anchors)) {
        aliases[anchor] = *alias;
        return;
      }
      for (const Anchors::Read &read : getReads(anchor, startGroup(anchor)))
        if (leaves[anchor].insert(read.leaf))
          readers[read.leaf].push_back(anchor);
    });
  }

  void visit(Operation *op) {
    Value value = isFusible(op) ? op->getResult(0) : Value();
    if (!value) {
      for (Value operand : op->getOperands())
        readFromOutside(operand);
      ready.insert_range(op->getResults());
    } else if (auto alias = aliases.find(value); alias != aliases.end()) {
      result.aliases.push_back(alias->second);
      readFromOutside(alias->second.source);
      ready.insert(value);
    } else if (anchors.contains(value) && !ready.contains(value)) {
      add(value, op);
      addFollowers(value, op);
    }
  }

private:
  /// Below this many points a launch costs more than the memory traffic.
  static constexpr int64_t smallDomain = 4096;
  /// Each sweep computes again what it needs of those before it.
  static constexpr int64_t maxReductions = 8;
  static constexpr size_t maxMembers = 48;

  void readFromOutside(Value value) {
    if (Group *group = groupOf.lookup(value)) {
      group->isOpen = false;
      result.stored.insert(value);
    }
  }

  SmallVector<Anchors::Read> getReads(Value anchor, const Group &group) const {
    IndexSpace space(anchor.getContext(), group.shape);
    Index point = space.getPoint();
    return anchors.getReads(anchor, space,
                            anchor.getDefiningOp<graph::ReduceOp>()
                                ? point
                                : group.getIndex(anchor, point));
  }

  /// The anchors whose groups `anchor` gains by sharing: those that it reads,
  /// that read it, and that read the same buffer or another from the same
  /// kernel.
  SmallVector<Value> getNeighbours(Value anchor) {
    SmallVector<Value> neighbours(leaves[anchor].getArrayRef());
    neighbours.append(readers[anchor]);
    int64_t points = product(startGroup(anchor).shape);
    for (Value leaf : leaves[anchor]) {
      if (countOf(leaf) != points && points > smallDomain)
        continue;
      Group *producer = groupOf.lookup(leaf);
      for (Value sibling : producer ? ArrayRef(producer->members) : leaf)
        neighbours.append(readers[sibling]);
    }
    return neighbours;
  }

  void add(Value anchor, Operation *position) {
    SmallVector<Value> neighbours = getNeighbours(anchor);
    Group &group = result.groups.emplace_back(startGroup(anchor));
    groupOf[anchor] = &group;
    for (Value neighbour : neighbours) {
      Group *other = groupOf.lookup(neighbour);
      std::optional<Group> merged =
          other && other != &group ? merge(*other, group) : std::nullopt;
      if (!merged)
        continue;
      group = std::move(*merged);
      for (Value member : std::exchange(other->members, {}))
        groupOf[member] = &group;
    }
    group.position = position;
    ready.insert(anchor);
    for (Value leaf : leaves[anchor])
      if (groupOf.lookup(leaf) != &group)
        readFromOutside(leaf);
  }

  void addFollowers(Value first, Operation *position) {
    auto isReady = [&](Value leaf) {
      return isa<BlockArgument>(leaf) || ready.contains(leaf);
    };
    for (SmallVector<Value> added = {first}; !added.empty();) {
      Value anchor = added.pop_back_val();
      for (Value next : getNeighbours(anchor)) {
        if (isReady(next) || !llvm::all_of(leaves[next], isReady) ||
            !merge(*groupOf.at(anchor), startGroup(next)))
          continue;
        add(next, position);
        added.push_back(next);
      }
    }
  }

  /// Both groups as one, if they can be. Only the last member of `later` may
  /// read from `earlier`, or that would not be open.
  std::optional<Group> merge(const Group &earlier, const Group &later) const {
    Value anchor = later.members.back();
    if (!earlier.isOpen ||
        !anchors.mayMeet(earlier.members.back().getLoc(), anchor.getLoc()) ||
        turns.at(earlier.members.back()) != turns.at(anchor) ||
        earlier.position->getBlock() != anchor.getParentBlock())
      return std::nullopt;
    Group merged = earlier;
    if (later.shape == earlier.shape &&
        plan::isSameOrder(later.shape, later.order, earlier.order)) {
      if (later.reduced && earlier.reduced && later.reduced != earlier.reduced)
        return std::nullopt;
      if (later.reduced)
        merged.reduced = later.reduced;
    } else if (later.members.size() > 1 || later.reduced ||
               !isRowOf(anchor, earlier)) {
      return std::nullopt;
    }
    if (later.product) {
      if (earlier.product || anchor.getDefiningOp() == later.product)
        return std::nullopt;
      merged.product = later.product;
    }
    if (merged.product && merged.reduced)
      return std::nullopt;

    IndexSpace space(anchor.getContext(), merged.shape);
    for (auto [leaf, offset] : getReads(anchor, merged))
      if (groupOf.lookup(leaf) == &earlier &&
          offset !=
              space.getOffset(leaf, merged.getIndex(leaf, space.getPoint())))
        return std::nullopt;
    merged.members.append(later.members);
    if (merged.members.size() > maxMembers ||
        llvm::count_if(merged.members, [](Value member) {
          return member.getDefiningOp<graph::ReduceOp>();
        }) > maxReductions)
      return std::nullopt;
    return merged;
  }

  Grouping &result;
  const Anchors &anchors;
  DenseMap<Value, Alias> aliases;
  DenseMap<Value, llvm::SmallSetVector<Value, 4>> leaves;
  DenseMap<Value, SmallVector<Value>> readers;
  DenseMap<Value, Group *> groupOf;
  /// How often the rank has only sent or only received before each anchor. A
  /// kernel for two turns would make one micro-batch wait for another.
  DenseMap<Value, int64_t> turns;
  /// The values that have their place in the schedule.
  DenseSet<Value> ready;
};
} // namespace

Grouping::Grouping(Operation *function, const Anchors &anchors) {
  Grouper grouper(*this, function, anchors);
  function->walk<WalkOrder::PreOrder>(
      [&](Operation *op) { grouper.visit(op); });
  groups.remove_if([&](const Group &group) {
    return llvm::none_of(group.members,
                         [&](Value member) { return stored.contains(member); });
  });
}
