//===- Groups.cpp - Which anchors share a kernel --------------------------===//
//
// In program order, each anchor starts a group and then absorbs the open groups
// that it reads from, or that read the same data. It may do so where the
// domains agree and it reads each of their members at that member's own
// element, which is then at hand without memory. A row's statistic that is
// broadcast back over the row passes this test, so a norm and its neighbours
// become one kernel. Another element of the same row can be computed again, so
// the rotation behind a norm joins too. The domains may differ by a reshape.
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
#include "lib/Fuse/Storage.h"
#include "lib/Fuse/TileSums.h"

using namespace suffuse;

/// The dimensions of `shape` that do not have extent 1, except `dropped`.
static Dims getProperDims(ArrayRef<int64_t> shape,
                          ArrayRef<int64_t> dropped = {}) {
  Dims dims = otherDims(std::ssize(shape), dropped);
  llvm::erase_if(dims, [&](int64_t dim) { return shape[dim] == 1; });
  return dims;
}

Index Group::getIndex(Value member, const IndexSpace &space,
                      ArrayRef<AffineExpr> point) const {
  Dims own = plan::getOrder(member);
  if (shapeOf(member).equals(shape) && plan::isSameOrder(shape, own, order))
    return Index(point);
  if (hasPoints(member))
    return space.getElement(
        member, space.linearise(point, plan::getStrides(shape, order)));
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

/// Gives `value` the strides that `position` has, if its readers take those.
static bool leaveGaps(Value value, AffineExpr position) {
  Dims strides;
  for (int64_t dim = 0; dim < rankOf(value); ++dim)
    strides.push_back(plan::getStride(position, dim).value_or(0));
  int64_t offset = plan::getRange(position, shapeOf(value)).first;
  // Elements may neither repeat nor change their order.
  int64_t least = 1;
  for (Dims order = plan::getOrder(value); int64_t dim : llvm::reverse(order)) {
    if (shapeOf(value)[dim] == 1)
      strides[dim] = least;
    if (strides[dim] < least)
      return false;
    least = strides[dim] * shapeOf(value)[dim];
  }
  if (!llvm::all_of(value.getUsers(), [&](Operation *user) {
        return takesStrides(user, value, strides, offset);
      }))
    return false;
  plan::setStrides(value, strides);
  return true;
}

/// A view that leaves its elements as they lie in its source is no copy.
static std::optional<Alias> findAlias(Value value, const Anchors &anchors) {
  if (llvm::any_of(value.getUsers(), llvm::IsaPred<plan::JoinOp>))
    return std::nullopt;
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

  AffineExpr position = space.getOffset(source, index);
  if (!isa<AffineConstantExpr>(space.simplify(
          position - space.getOffset(value, space.getPoint()))) &&
      !leaveGaps(value, position))
    return std::nullopt;
  return Alias{value, source, plan::getRange(position, space.extents).first};
}

static int64_t getMinorDim(const Group &group) {
  auto order = llvm::reverse(group.order);
  auto minor =
      llvm::find_if(order, [&](int64_t dim) { return group.shape[dim] > 1; });
  return minor == order.end() ? -1 : *minor;
}

/// Whether one domain can stand for the other, with no vector across two of its
/// lines.
static bool differByReshape(const Group &a, const Group &b) {
  constexpr int64_t lanes = 8;
  if (product(a.shape) != product(b.shape) || getMinorDim(a) < 0 ||
      (a.reduced && b.reduced) || a.product || b.product)
    return false;
  auto [shorter, longer] =
      std::minmax(a.shape[getMinorDim(a)], b.shape[getMinorDim(b)]);
  return shorter == longer || (shorter % lanes == 0 && longer % shorter == 0);
}

static bool storesContiguously(Value member, const Group &group) {
  IndexSpace space(member.getContext(), group.shape);
  AffineExpr position =
      space.getOffset(member, group.getIndex(member, space, space.getPoint()));
  return !group.hasPoints(member) ||
         plan::getStride(position, getMinorDim(group)) == 1;
}

/// As a weight has for each of its uses. Making several at once would hold them
/// all.
static bool isWideCopy(Value anchor, Value leaf) {
  return isa_and_nonnull<dist::ReadOp, plan::PrepareOp>(leaf.getDefiningOp()) &&
         countOf(anchor) == countOf(leaf) &&
         getElementBytes(elementOf(anchor)) > getElementBytes(elementOf(leaf));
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
  static constexpr int64_t maxRecomputed = 8;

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
                                : group.getIndex(anchor, space, point));
  }

  /// The anchors whose groups `anchor` gains by sharing: those that it reads,
  /// that read it, and that read the same buffer or another from the same
  /// kernel.
  SmallVector<Value> getNeighbours(Value anchor) {
    SmallVector<Value> neighbours(leaves[anchor].getArrayRef());
    neighbours.append(readers[anchor]);
    int64_t points = product(startGroup(anchor).shape);
    for (Value leaf : leaves[anchor]) {
      if (points > smallDomain &&
          (countOf(leaf) != points || isWideCopy(anchor, leaf)))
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

  bool reads(Value anchor, const Group &group) const {
    return llvm::any_of(leaves.at(anchor), [&](Value leaf) {
      return groupOf.lookup(leaf) == &group;
    });
  }

  /// Whether `read` is of memory, or of a member's own element.
  bool isAtHand(const Anchors::Read &read, const Group &earlier,
                const Group &merged) const {
    if (groupOf.lookup(read.leaf) != &earlier)
      return true;
    if (merged.sumsTiles(read.leaf))
      return false;
    IndexSpace space(read.leaf.getContext(), merged.shape);
    Index own = merged.getIndex(read.leaf, space, space.getPoint());
    return read.offset == space.getOffset(read.leaf, own);
  }

  /// For a read of another element of a member: whether that needs the current
  /// row's statistics, and so lies in that row. Nothing if it cannot be
  /// computed again.
  std::optional<bool> findRow(const Anchors::Read &read, const Group &earlier,
                              const Group &merged, int64_t &budget) const {
    if (!earlier.reduced || !read.offset || --budget < 0 ||
        !merged.hasPoints(read.leaf) ||
        read.leaf.getDefiningOp<graph::ReduceOp>())
      return std::nullopt;
    IndexSpace space(read.leaf.getContext(), merged.shape);
    bool isInRow = false;
    for (const auto &next : anchors.getReads(read.leaf, space, read.index)) {
      std::optional<bool> found = isAtHand(next, earlier, merged)
                                      ? groupOf.lookup(next.leaf) == &earlier &&
                                            !merged.hasPoints(next.leaf)
                                      : findRow(next, earlier, merged, budget);
      if (!found)
        return std::nullopt;
      isInRow |= *found;
    }
    return isInRow;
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
      auto reduce = anchor.getDefiningOp<graph::ReduceOp>();
      bool sumsTiles = reduce && later.members.size() == 1 && earlier.product &&
                       sumsPixelsOf(reduce, earlier.product);
      if (later.reduced && !sumsTiles)
        merged.reduced = later.reduced;
    } else if (differByReshape(earlier, later) && reads(anchor, earlier)) {
      if (later.reduced)
        std::tie(merged.shape, merged.order, merged.reduced) =
            std::tie(later.shape, later.order, later.reduced);
      for (Value member : (later.reduced ? earlier : later).members)
        if (!storesContiguously(member, merged))
          return std::nullopt;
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

    int64_t budget = maxRecomputed;
    for (const Anchors::Read &read : getReads(anchor, merged))
      if (!isAtHand(read, earlier, merged) &&
          !findRow(read, earlier, merged, budget).value_or(false))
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
