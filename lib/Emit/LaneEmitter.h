//===- LaneEmitter.h - A kernel's scalar body, on several points at once --===//
//
// Lanes are neighbours along the kernel's contiguous dimension. A value that is
// the same in all of them stays a scalar, and any other becomes a vector. The
// target supplies the loops around this: which points go to whom, and sweeps.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_LANEEMITTER_H
#define SUFFUSE_LIB_EMIT_LANEEMITTER_H

#include "dialects/Plan/Position.h"
#include "mlir/IR/IRMapping.h"

namespace suffuse {

/// The memref that holds a kernel's argument. Bools and narrow floats are plain
/// integers in memory, which every target can load under a mask.
MemRefType getStorageType(Type argument);

class LaneEmitter {
public:
  /// `buffers` stand for the kernel's arguments, and have their storage types.
  LaneEmitter(ImplicitLocOpBuilder &b, plan::KernelOp kernel,
              ValueRange buffers, int64_t lanes);

  /// Emits an op of the body, other than a sweep or a terminator.
  void emit(Operation *op);

  Value getVector(Value value);
  /// A vector of the element that leaves others unchanged under `kind`.
  Value getIdentity(graph::Reduction kind, Type element);
  Value combine(graph::Reduction kind, Value x, Value y);
  /// Combines the lanes of a vector pairwise, into a scalar.
  Value combineLanes(graph::Reduction kind, Value vector);

  /// For each of the kernel's dimensions, the first lane's index.
  SmallVector<Value> point;
  /// Which lanes lie inside the kernel's space, or null if all do.
  Value activeLanes;
  /// From values of the kernel to what has been emitted for them.
  IRMapping values;

private:
  Value emitLoad(plan::LoadOp op);
  Value emitGather(Value buffer, AffineExpr position, Value mask);
  void emitStore(plan::StoreOp op);
  Value emitElementwise(Operation *op);

  Value emitPosition(AffineExpr position, ArrayRef<Value> dims, Type type);
  /// `position` in each lane, as a vector of `element`.
  Value emitLanePositions(AffineExpr position, Type element);
  VectorType getVectorType(Type element) const;

  ImplicitLocOpBuilder &b;
  Dims extents;
  int64_t laneDim, lanes;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_LANEEMITTER_H
