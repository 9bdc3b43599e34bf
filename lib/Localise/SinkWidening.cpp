//===- SinkWidening.cpp - Widens a narrow weight again for each use -------===//
//
// Hoisting and sharing would keep a wide copy of each weight for a whole call.
// This undoes both, after they have run for the last time. A CPU's product then
// widens what it reads, and on a GPU a kernel does so just before the library.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/WidenedWeights.h"
#include "lib/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace suffuse {
#define GEN_PASS_DEF_SINKWIDENINGPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static Value copyWidened(Value value, const SetVector<Operation *> &widened,
                         OpBuilder &builder, IRMapping &copies) {
  Operation *op = value.getDefiningOp();
  if (widened.contains(op) && !copies.contains(value)) {
    for (Value operand : op->getOperands())
      copyWidened(operand, widened, builder, copies);
    builder.clone(*op, copies);
  }
  return copies.lookupOrDefault(value);
}

static void sinkWidening(func::FuncOp function, SymbolTable &symbols) {
  SetVector<Operation *> widened = findWidenedWeights(function, symbols);
  SetVector<Operation *> users;
  for (Operation *op : widened)
    users.insert_range(op->getUsers());
  for (Operation *user : users) {
    if (widened.contains(user))
      continue;
    OpBuilder builder(user);
    IRMapping copies;
    for (OpOperand &use : user->getOpOperands())
      use.set(copyWidened(use.get(), widened, builder, copies));
  }
  for (Operation *op : llvm::reverse(widened))
    op->erase();
}

namespace {
struct SinkWidening : suffuse::impl::SinkWideningPassBase<SinkWidening> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      sinkWidening(function, symbols);
  }
};
} // namespace
