//===- Merge.cpp - Lets small collectives travel together -----------------===//
//
// A small collective costs its latency, so it joins a recent one of its kind
// unless it depends on that one's result. What does depend on it moves down
// past both. Looking back only a short way keeps values from living much
// longer. Nor does it look past a send, where another micro-batch begins.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Infer/Partitions.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_MERGECOLLECTIVESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Of a rank's parts. Packing more would cost more than a latency.
static constexpr double maxBytes = 32768;
static constexpr int64_t maxDistance = 64;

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

/// Replaces both with one, unless `second` depends on `first`.
static bool merge(Operation *first, Operation *second) {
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
    return false;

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
  return true;
}

static void joinEarlier(Operation *move, const dist::MeshInfo &mesh) {
  double room = maxBytes - countBytes(move, mesh);
  if (room < 0)
    return;
  Operation *other = move->getPrevNode();
  for (int64_t distance = 0;
       other && other->getNumRegions() == 0 && !isa<dist::SendOp>(other) &&
       distance < maxDistance;
       other = other->getPrevNode(), ++distance)
    if (other->getName() == move->getName() &&
        countBytes(other, mesh) <= room &&
        getPacking(other, mesh) == getPacking(move, mesh) && merge(other, move))
      return;
}

namespace {
struct MergeCollectives
    : suffuse::impl::MergeCollectivesPassBase<MergeCollectives> {
  void runOnOperation() override {
    if (failed(dist::requireMesh(getOperation())))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    SmallVector<Operation *> moves;
    getOperation().walk([&](Operation *op) {
      if (dist::isMove(op) &&
          !isa<dist::ReshardOp, dist::LocalSliceOp, dist::SendOp>(op) &&
          op->getNumResults() == 1)
        moves.push_back(op);
    });
    for (Operation *move : moves)
      joinEarlier(move, mesh);
  }
};
} // namespace
