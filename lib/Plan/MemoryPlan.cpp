//===- MemoryPlan.cpp - Where each tensor lies ----------------------------===//
//
//  1. Give each tensor an allocation, and note when it is first and last
//     used. A use inside a loop lasts until the loop ends, and that of an
//     exchange's source for as long as it may be under way.
//  2. Nest one in another where that saves a copy: a part in its join, a
//     result in its port, a branch's value in the `if`'s result, a shard
//     between its halos, a first or a received state where the loop carries it.
//     A scatter into a state works in place, if nothing reads the old values.
//  3. Place the outermost ones in the arena, largest first, each at the lowest
//     offset that is free for all its life. What is prepared from weights lies
//     apart, so that the programs of a session can share it.
//
//===----------------------------------------------------------------------===//

#include "lib/Plan/MemoryPlan.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <deque>
#include <map>

using namespace suffuse;
using plan::Space;

static int64_t getBytes(Value value) {
  return plan::getSpan(value) * getElementBytes(elementOf(value));
}

/// Whether the result of `op` lies where its first operand does.
static bool sharesMemory(Operation *op, const DenseSet<Operation *> &inPlace) {
  return isa<plan::AliasOp>(op) || inPlace.contains(op);
}

/// Whether the memory of `value` may be read after `op` in the same step, or by
/// `op` other than as the operand that is `excused`.
static bool isReadFrom(Value value, Operation *op,
                       const DenseSet<Operation *> &inPlace,
                       OpOperand *excused = nullptr) {
  return llvm::any_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (&use == excused)
      return false;
    if (sharesMemory(user, inPlace) && use.getOperandNumber() == 0 &&
        isReadFrom(user->getResult(0), op, inPlace, excused))
      return true;
    for (Operation *at = op;; at = at->getParentOp())
      if (Operation *beside = at->getBlock()->findAncestorOpInBlock(*user))
        return !isa<plan::AliasOp>(user) &&
               (beside == at ? at == op : at->isBeforeInBlock(beside));
  });
}

/// Whether `next` is `carried`, or arrives from another rank once that is not
/// needed.
static bool canArriveIn(Value carried, Value next, Block *block,
                        const DenseSet<Operation *> &inPlace) {
  if (next == carried || next.getParentBlock() != block)
    return next == carried;
  if (auto branch = next.getDefiningOp<graph::IfOp>())
    return llvm::all_of(branch->getRegions(), [&](Region &side) {
      unsigned index = cast<OpResult>(next).getResultNumber();
      return canArriveIn(carried, side.front().back().getOperand(index),
                         &side.front(), inPlace);
    });
  auto exchange = next.getDefiningOp<dist::ExchangeOp>();
  return exchange && !exchange.getInput() &&
         !isReadFrom(carried, exchange, inPlace);
}

/// The op until which the source of `op` is best kept: the first to need the
/// result, or the first exchange like it that follows some work, and would have
/// to queue behind it anyway.
static Operation *findEnd(dist::ExchangeOp op) {
  bool hasWorked = false;
  Operation *next = op->getNextNode();
  for (; next->getNextNode() && next->getNumRegions() == 0;
       next = next->getNextNode()) {
    auto later = dyn_cast<dist::ExchangeOp>(next);
    if (llvm::is_contained(next->getOperands(), op.getResult()) ||
        (hasWorked && later && later.getInput() &&
         later->getNumResults() == op->getNumResults()))
      break;
    hasWorked |= isComputation(next);
  }
  return next;
}

namespace {
struct Allocation {
  /// Relative to `parent`, if there is one.
  Address address;
  Allocation *parent = nullptr;
  int64_t bytes = 0;
  int64_t firstUse = 0, lastUse = 0;
  /// The block that computes it once and for all, or null if it is not ours to
  /// move: a port, a value being carried, or something prepared.
  Block *home = nullptr;
  bool isCarried = false;

  Allocation &getOutermost() { return parent ? parent->getOutermost() : *this; }
};

/// A place inside an allocation.
struct Slot {
  Allocation *allocation;
  int64_t offset = 0;

  Address resolve() const {
    Address address =
        allocation->parent
            ? Slot{allocation->parent, allocation->address.offset}.resolve()
            : allocation->address;
    address.offset += offset;
    return address;
  }
};

class Planner {
public:
  Planner(const SymbolTable &symbols,
          const DenseMap<Attribute, FlatSymbolRefAttr> &constants)
      : symbols(symbols), constants(constants) {}

  void visit(Block &block) {
    for (Operation &op : block) {
      for (Value source : underWay.lookup(&op))
        use(source);
      ++now;
      for (Value operand : op.getOperands())
        use(operand);
      TypeSwitch<Operation *>(&op)
          .Case<dist::ReadOp, dist::WriteOp, dist::RankValueOp,
                dist::ExchangeOp, graph::SeedOp, graph::LoopOp, graph::IfOp,
                graph::PutRowsOp, arith::ConstantOp, plan::AliasOp,
                plan::JoinOp, plan::PrepareOp, plan::DispatchOp,
                func::ReturnOp>([&](auto concrete) { visit(concrete); })
          .Default([&](Operation *) { allocateResults(&op); });
    }
  }

  /// Gives the size of the arena.
  int64_t pack() {
    SmallVector<Allocation *> outermost;
    for (Allocation &allocation : allocations) {
      Allocation &outer = allocation.getOutermost();
      outer.firstUse = std::min(outer.firstUse, allocation.firstUse);
      outer.lastUse = std::max(outer.lastUse, allocation.lastUse);
      if (!allocation.parent && allocation.address.space == Space::Arena)
        outermost.push_back(&allocation);
    }
    llvm::stable_sort(outermost, [](Allocation *a, Allocation *b) {
      return a->bytes > b->bytes;
    });

    int64_t size = 0;
    std::multimap<int64_t, Allocation *> placed;
    for (Allocation *allocation : outermost) {
      int64_t &offset = allocation->address.offset;
      for (auto [start, other] : placed) {
        if (start >= offset + allocation->bytes)
          break;
        if (other->firstUse <= allocation->lastUse &&
            allocation->firstUse <= other->lastUse)
          offset =
              std::max<int64_t>(offset, llvm::alignTo(start + other->bytes,
                                                      plan::bufferAlignment));
      }
      placed.emplace(offset, allocation);
      size = std::max(size, offset + allocation->bytes);
    }
    return size;
  }

  DenseMap<Value, Slot> slots;
  DenseMap<OpOperand *, Slot> staging;
  SmallVector<int64_t> preparedBytes;

private:
  Slot allocate(Value value, Address address = {}) {
    return {&allocations.emplace_back(
        Allocation{address, nullptr, getBytes(value), now, now})};
  }

  void allocateResults(Operation *op) {
    for (Value result : op->getResults()) {
      if (!isa<RankedTensorType>(result.getType()))
        continue;
      slots[result] = allocate(result);
      slots[result].allocation->home = op->getBlock();
    }
  }

  void use(Value value) {
    if (auto slot = slots.find(value); slot != slots.end())
      slot->second.allocation->lastUse =
          std::max(slot->second.allocation->lastUse, now);
  }

  /// Has `value` computed straight into `target`, if `block` computes it and it
  /// has no place yet.
  void tryNest(Value value, Slot target, Block *block) {
    Allocation &inner = *slots.at(value).allocation;
    if (inner.home != block || inner.parent || inner.bytes != getBytes(value))
      return;
    inner.parent = target.allocation;
    inner.address.offset = target.offset;
  }

  void visit(dist::ReadOp op) {
    slots[op] = allocate(op, {Space::Port, op.getPortAttr()});
    if (symbols.lookup<dist::StateOp>(op.getPort()))
      states[op.getPortAttr()] = slots[op].allocation;
  }

  bool isState(const Allocation *allocation) const {
    return states.lookup(allocation->address.source) == allocation;
  }

  bool canUpdateInPlace(plan::DispatchOp op) {
    if (!symbols.lookup<plan::ScatterOp>(op.getKernel()))
      return false;
    Value source = op.getInputs().front();
    const Allocation *target = slots.at(source).allocation;
    while (source.getDefiningOp() &&
           sharesMemory(source.getDefiningOp(), inPlace))
      source = source.getDefiningOp()->getOperand(0);
    return (isState(target) ||
            (target->isCarried && isa<BlockArgument>(source))) &&
           source.getParentBlock() == op->getBlock() &&
           !isReadFrom(source, op, inPlace, &op->getOpOperand(0));
  }

  void visit(plan::DispatchOp op) {
    if (!canUpdateInPlace(op))
      return allocateResults(op);
    inPlace.insert(op);
    slots[op.getResult(0)] = Slot(slots.at(op.getInputs().front()));
  }

  /// When it, or anything that is nested in it, is first written.
  int64_t findFirstWrite(Allocation &outer) {
    int64_t first = outer.firstUse;
    for (Allocation &allocation : allocations)
      if (&allocation.getOutermost() == &outer)
        first = std::min(first, allocation.firstUse);
    return first;
  }

  /// States are written last, when it is known how long the old values serve.
  void visit(func::ReturnOp op) {
    for (dist::WriteOp write : stateWrites)
      use(write.getValue());
    for (dist::WriteOp write : stateWrites) {
      Slot next = slots.at(write.getValue());
      Allocation *old = states.lookup(write.getPortAttr());
      if (isState(next.allocation) &&
          (next.allocation != old || next.offset != 0))
        staging[&write.getValueMutable()] = allocate(write.getValue());
      else if (!old || old->lastUse < findFirstWrite(*next.allocation))
        tryNest(write.getValue(),
                allocate(write.getValue(), {Space::Port, write.getPortAttr()}),
                op->getBlock());
    }
  }

  void visit(dist::WriteOp op) {
    if (symbols.lookup<dist::StateOp>(op.getPort()))
      return stateWrites.push_back(op);
    tryNest(op.getValue(),
            allocate(op.getValue(), {Space::Port, op.getPortAttr()}),
            op->getBlock());
  }

  void visit(dist::RankValueOp op) {
    int64_t offset = op.getIndex() * sizeof(int64_t);
    slots[op] = allocate(op, {Space::RankValues, {}, offset});
  }

  void visit(graph::SeedOp op) { slots[op] = allocate(op, {Space::Seed}); }

  void visit(arith::ConstantOp op) {
    slots[op] = allocate(op, {Space::Constant, constants.at(op.getValue())});
  }

  void visit(plan::AliasOp op) {
    Slot slot = slots.at(op.getInput());
    slot.offset += op.getOffset() * getElementBytes(elementOf(op));
    slots[op] = slot;
  }

  void visit(plan::JoinOp op) {
    allocateResults(op);
    for (auto [part, offset] : llvm::zip(op.getParts(), op.getOffsets())) {
      Allocation &inner = *slots.at(part).allocation;
      inner.parent = slots.at(op).allocation;
      inner.address.offset = offset * getElementBytes(elementOf(op));
    }
  }

  void visit(dist::ExchangeOp op) {
    allocateResults(op);
    if (op.getInput())
      underWay[findEnd(op)].push_back(op.getInput());
    if (!op.getKeeps())
      return;
    // The shard must be one stretch of the wider buffer.
    Value input = op.getInput(), result = op.getResult();
    Dims strides = plan::getStrides(result);
    for (auto [extent, own, wide] :
         llvm::zip(shapeOf(input), plan::getStrides(input), strides))
      if (extent != 1 && own != wide)
        return;
    int64_t offset =
        linearize(*op.getKeeps(), strides) * getElementBytes(elementOf(input));
    tryNest(input, {slots.at(result).allocation, offset}, op->getBlock());
  }

  void visit(plan::PrepareOp op) {
    Block &body = op.getBody().front();
    visit(body);
    for (auto [value, result] :
         llvm::zip(body.back().getOperands(), op.getResults())) {
      Slot slot = slots.at(value);
      if (Allocation &kept = *slot.allocation;
          kept.address.space == Space::Arena) {
        kept.address = {Space::Prepared, {}, preparedEnd};
        preparedBytes.push_back(kept.bytes);
        preparedEnd += llvm::alignTo(kept.bytes, plan::bufferAlignment);
      }
      slots[result] = slot;
    }
  }

  void visit(graph::IfOp op) {
    allocateResults(op);
    for (Region &region : op->getRegions()) {
      visit(region.front());
      for (auto [value, result] :
           llvm::zip(region.front().back().getOperands(), op.getResults())) {
        use(result);
        tryNest(value, slots.at(result), &region.front());
      }
    }
  }

  /// Nothing else reads a carried value that has one use, until it is replaced.
  void visit(graph::PutRowsOp op) {
    Value whole = op.getWhole();
    if (whole.hasOneUse() && whole.getParentBlock() == op->getBlock() &&
        (isa<BlockArgument>(whole) || whole.getDefiningOp<graph::PutRowsOp>()))
      slots[op] = Slot(slots.at(whole));
    else
      allocateResults(op);
  }

  void visit(graph::LoopOp op) {
    int64_t start = now;
    slots[op.getRow()] = allocate(op.getRow());
    for (auto [init, carried, result] :
         llvm::zip(op.getInits(), op.getCarried(), op.getResults())) {
      Slot slot = allocate(result);
      slot.allocation->isCarried = true;
      slots[carried] = slot;
      slots[result] = slot;
      if (init.hasOneUse() && init.getDefiningOp<plan::DispatchOp>())
        tryNest(init, slot, op->getBlock());
    }
    visit(op.getBody().front());
    // A send that outlasts the step must not find the next row in its place.
    use(op.getRow());

    for (auto [next, carried] :
         llvm::zip(op.getYield()->getOpOperands(), op.getCarried())) {
      use(carried);
      if (canArriveIn(carried, next.get(), &op.getBody().front(), inPlace))
        tryNest(next.get(), slots.at(carried), &op.getBody().front());
      Allocation *source = slots.at(next.get()).allocation;
      if (source != slots.at(carried).allocation && source->isCarried)
        staging[&next] = allocate(carried);
    }
    for (Value result : op.getResults()) {
      slots.at(result).allocation->isCarried = false;
      slots.at(result).allocation->home = op->getBlock();
    }
    for (Allocation &allocation : allocations)
      if (allocation.firstUse <= start && allocation.lastUse > start)
        allocation.lastUse = std::max(allocation.lastUse, now);
  }

  const SymbolTable &symbols;
  const DenseMap<Attribute, FlatSymbolRefAttr> &constants;
  /// By port, what each state held when the call began.
  DenseMap<Attribute, Allocation *> states;
  SmallVector<dist::WriteOp> stateWrites;
  /// The scatters that overwrite their input.
  DenseSet<Operation *> inPlace;
  std::deque<Allocation> allocations;
  /// The sources of the exchanges that end in front of each op.
  DenseMap<Operation *, SmallVector<Value>> underWay;
  int64_t now = 0, preparedEnd = 0;
};
} // namespace

MemoryPlan::MemoryPlan(
    func::FuncOp function, const SymbolTable &symbols,
    const DenseMap<Attribute, FlatSymbolRefAttr> &constants) {
  Planner planner(symbols, constants);
  planner.visit(function.front());
  arenaBytes = planner.pack();
  preparedBytes = planner.preparedBytes;
  for (auto [value, slot] : planner.slots)
    addresses[value] = slot.resolve();
  for (auto [use, slot] : planner.staging)
    staging[use] = slot.resolve();
}
