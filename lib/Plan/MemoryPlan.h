//===- MemoryPlan.h - Where each tensor lies ------------------------------===//

#ifndef SUFFUSE_LIB_PLAN_MEMORYPLAN_H
#define SUFFUSE_LIB_PLAN_MEMORYPLAN_H

#include "dialects/Plan/MemoryOrder.h"
#include "lib/OpInterfaces.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace suffuse {

struct Address {
  plan::Space space = plan::Space::Arena;
  FlatSymbolRefAttr source;
  int64_t offset = 0;

  bool operator==(const Address &) const = default;
};

struct MemoryPlan {
  /// `constants` names the data of each `arith.constant` in the function.
  MemoryPlan(func::FuncOp function, const SymbolTable &symbols,
             const DenseMap<Attribute, FlatSymbolRefAttr> &constants);

  DenseMap<Value, Address> addresses;
  /// Where a step or a call sets aside a next state that lies in another state,
  /// which might be overwritten first.
  DenseMap<OpOperand *, Address> staging;
  int64_t arenaBytes = 0;
  SmallVector<int64_t> preparedBytes;
};

/// Whether `op`, on tensors, becomes a launch or a library call.
inline bool isComputation(Operation *op) {
  return isa<plan::DispatchOp, LibraryCallOpInterface>(op);
}

} // namespace suffuse

#endif // SUFFUSE_LIB_PLAN_MEMORYPLAN_H
