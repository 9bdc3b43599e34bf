//===- Merge.cpp - Lets small collectives travel together -----------------===//
//
// A small collective costs its latency, so it joins a recent one of its kind
// unless it depends on that one's result. What does depend on it moves down
// past both. Looking back only a short way keeps values from living much
// longer. Nor does it look past a send, where another micro-batch begins.
//
// From further away, it can join only if a few ops compute it from what was
// there already, as with each block's modulation. Those ops then move up.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Infer/Pooling.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_MERGECOLLECTIVESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Of a rank's parts. Packing more would cost more than a latency.
static constexpr double maxBytes = 32768;
static constexpr int64_t maxDistance = 64;
static constexpr size_t maxMovedUp = 32;

static double getMaxBytes(Operation *move) {
  return isa<dist::AllToAllOp, dist::AllGatherOp>(move)
             ? graph::TargetAttr::of(move).getLatencyBytes()
             : maxBytes;
}

static double countBytes(Operation *move, const dist::MeshInfo &mesh) {
  double bytes = 0;
  for (auto [from, to] : llvm::zip(move->getOperands(), move->getResults()))
    bytes += getElementBytes(elementOf(from)) *
             std::max(countLargestPart(mesh.resolve(from.getType())),
                      countLargestPart(mesh.resolve(to.getType())));
  return bytes;
}

static dist::Packing getPacking(Operation *move, const dist::MeshInfo &mesh) {
  return {mesh, move->getOperand(0).getType(), move->getResult(0).getType()};
}

/// Replaces both with one, or gives null if `second` depends on `first`.
static Operation *merge(Operation *first, Operation *second) {
  SetVector<Operation *> dependents;
  dependents.insert(first);
  auto isDependent = [&](Operation *op) {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return dependents.contains(operand.getDefiningOp());
    });
  };
  for (Operation *op = first->getNextNode(); op != second;
       op = op->getNextNode())
    if (isDependent(op))
      dependents.insert(op);
  if (isDependent(second))
    return nullptr;

  OpBuilder builder(second);
  Operation *merged = builder.create(
      first->getLoc(), first->getName().getIdentifier(),
      llvm::to_vector(
          llvm::concat<Value>(first->getOperands(), second->getOperands())),
      llvm::to_vector(llvm::concat<Type>(first->getResultTypes(),
                                         second->getResultTypes())),
      first->getAttrs());
  for (Operation *op : llvm::drop_begin(dependents))
    op->moveBefore(second);
  first->replaceAllUsesWith(merged->getResults().drop_back());
  second->replaceAllUsesWith(merged->getResults().take_back());
  first->erase();
  second->erase();
  return merged;
}

/// Moves `move` and what computes it to just behind `first`, if that keeps
/// nothing large for longer.
static bool moveUp(Operation *move, Operation *first) {
  SetVector<Operation *> ops;
  ops.insert(move);
  for (size_t i = 0; i < ops.size(); ++i) {
    for (Value operand : ops[i]->getOperands()) {
      Operation *op = operand.getDefiningOp();
      if (!op || op->getBlock() != first->getBlock() ||
          op->isBeforeInBlock(first))
        continue;
      ops.insert(op);
      if (ops.size() > maxMovedUp || !isPure(op) || op->getNumRegions() > 0 ||
          (dist::isMove(op) && !isa<dist::LocalSliceOp>(op)))
        return false;
    }
  }
  auto isMoved = [&](Operation *user) { return ops.contains(user); };
  for (Operation *op : llvm::drop_begin(ops))
    if (op->getNumOperands() > 0 && !llvm::all_of(op->getUsers(), isMoved))
      return false;

  SmallVector<Operation *> lastFirst = ops.takeVector();
  llvm::sort(lastFirst,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  for (Operation *op : lastFirst)
    op->moveAfter(first);
  return true;
}

namespace {
class Merger {
public:
  explicit Merger(const dist::MeshInfo &mesh) : mesh(mesh) {}

  void visit(Block &block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (isBarrier(op))
        latest.clear();
      else if (dist::isMove(op) && op->getNumResults() == 1 &&
               !isa<dist::ReshardOp, dist::LocalSliceOp>(op) &&
               !op->hasAttr(prefetchedAttrName))
        add(op);
    }
  }

private:
  static bool isBarrier(Operation *op) {
    return op->getNumRegions() > 0 || isa<dist::SendOp>(op);
  }

  bool areAlike(Operation *a, Operation *b) const {
    return a->getName() == b->getName() && !a->hasAttr(prefetchedAttrName) &&
           getPacking(a, mesh) == getPacking(b, mesh);
  }

  void add(Operation *move) {
    double room = getMaxBytes(move) - countBytes(move, mesh);
    if (room < 0)
      return;
    auto *alike = llvm::find_if(
        latest, [&](Operation *other) { return areAlike(other, move); });
    if (alike == latest.end())
      latest.push_back(move);
    else
      *alike = join(move, *alike, room);
  }

  /// Returns `move`, or what has replaced it.
  Operation *join(Operation *move, Operation *last, double room) const {
    Operation *other = move->getPrevNode();
    for (int64_t distance = 0;
         other && !isBarrier(other) && distance < maxDistance;
         other = other->getPrevNode(), ++distance)
      if (areAlike(other, move) && countBytes(other, mesh) <= room)
        if (Operation *merged = merge(other, move))
          return merged;
    if (countBytes(last, mesh) <= room && moveUp(move, last))
      return merge(last, move);
    return move;
  }

  const dist::MeshInfo &mesh;
  /// The last of each kind.
  SmallVector<Operation *> latest;
};

struct MergeCollectives
    : suffuse::impl::MergeCollectivesPassBase<MergeCollectives> {
  void runOnOperation() override {
    if (failed(dist::requireMesh(getOperation())))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    getOperation().walk([&](Block *block) { Merger(mesh).visit(*block); });
  }
};
} // namespace
