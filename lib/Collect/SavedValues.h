//===- SavedValues.h - What a forward pass keeps for the backward pass ----===//

#ifndef SUFFUSE_LIB_COLLECT_SAVEDVALUES_H
#define SUFFUSE_LIB_COLLECT_SAVEDVALUES_H

#include "dialects/Dist/Layout.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace suffuse {

/// The operands of `op`, and what its regions use from outside.
SmallVector<Value> getUsedValues(Operation *op);

/// The ops of a function with both passes.
struct Passes {
  explicit Passes(func::FuncOp function);

  bool isLate(Value value) const {
    return cotangents.contains(value) || late.contains(value.getDefiningOp());
  }

  func::FuncOp function;
  /// The arguments of the backward pass, and the values that each pass returns.
  SetVector<Value> cotangents;
  SmallVector<Value> results, gradients;
  /// Those that depend on a cotangent.
  DenseSet<Operation *> late;
  /// Those that the forward pass needs for its own results.
  DenseSet<Operation *> forward;
};

/// The backward pass computes whatever else it needs. That share of the
/// forward pass which is `recomputed` counts as checkpointed.
SetVector<Value> chooseSavedValues(const Passes &passes,
                                   const dist::MeshInfo &mesh,
                                   double recomputed);

} // namespace suffuse

#endif // SUFFUSE_LIB_COLLECT_SAVEDVALUES_H
