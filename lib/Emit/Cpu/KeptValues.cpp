//===- KeptValues.cpp - What later sweeps need not compute again ----------===//

#include "lib/Emit/Cpu/KeptValues.h"
#include "lib/Emit/Math/Math.h"

#include <map>

using namespace suffuse;

llvm::MapVector<Operation *, Operation *>
suffuse::findRepeatedWork(plan::KernelOp kernel) {
  // From all that defines an op to the first such op, and from each op to that.
  std::map<std::vector<const void *>, Operation *> firsts;
  DenseMap<Operation *, Operation *> originals;
  DenseSet<Operation *> dear;
  SmallVector<Operation *> ops;
  for (plan::SweepOp sweep : kernel.getOps<plan::SweepOp>()) {
    for (Operation &op : sweep.getOps()) {
      if (op.getNumResults() != 1)
        continue;
      std::vector<const void *> key = {
          op.getName().getAsOpaquePointer(),
          op.getAttrDictionary().getAsOpaquePointer(),
          op.getResult(0).getType().getAsOpaquePointer()};
      bool isDear = isa<graph::RandomOp>(op) || isExpandable(op.getName());
      for (Value operand : op.getOperands()) {
        Operation *source = operand.getDefiningOp();
        Operation *original = originals.lookup(source);
        key.push_back(
            (original ? original->getResult(0) : operand).getAsOpaquePointer());
        isDear |= dear.contains(source);
      }
      originals[&op] = firsts.try_emplace(std::move(key), &op).first->second;
      if (isDear)
        dear.insert(&op);
      ops.push_back(&op);
    }
  }

  auto isRepeated = [&](Operation *op) {
    Operation *original = originals.lookup(op);
    return original && original->getBlock() != op->getBlock();
  };
  llvm::MapVector<Operation *, Operation *> repeated;
  for (Operation *op : ops)
    if (dear.contains(op) && isRepeated(op) &&
        !llvm::all_of(op->getUsers(), isRepeated))
      repeated[op] = originals[op];
  return repeated;
}
