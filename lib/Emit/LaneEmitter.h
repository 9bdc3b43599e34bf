//===- LaneEmitter.h - A kernel's scalar body, on several points at once --===//
//
// Lanes are neighbours along the kernel's contiguous dimension: a CPU's vector
// register, or the 128 bits that one GPU thread loads. A value that is the same
// in all of them stays a scalar, and any other becomes a vector. The target
// supplies what is around this: which points go to whom, and the sweeps.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_LANEEMITTER_H
#define SUFFUSE_LIB_EMIT_LANEEMITTER_H

#include "dialects/Plan/Position.h"
#include "mlir/IR/IRMapping.h"

namespace suffuse {

inline constexpr int64_t cacheLineBytes = 64;

/// The memrefs that hold a kernel's arguments. Bools and narrow floats are
/// plain integers in memory, which every target can load under a mask.
SmallVector<Type> getStorageTypes(Operation *kernel);

/// The bytes that a load or a store of `lanes` neighbours is aligned to, given
/// those of each of the kernel's arguments.
int64_t getAlignment(Operation *access, int64_t lanes,
                     ArrayRef<int64_t> alignments);

class LaneEmitter {
public:
  /// `buffers` stand for the kernel's arguments, and have their storage types.
  /// Without `alignments`, each is aligned only to its element.
  LaneEmitter(ImplicitLocOpBuilder &b, plan::KernelOp kernel,
              ValueRange buffers, int64_t lanes,
              ArrayRef<int64_t> alignments = {});

  /// Emits an op of the body, other than a sweep or a terminator.
  void emit(Operation *op);
  /// On a CPU: asks for what a contiguous `access` touches some `steps` further
  /// along `dim`, which may lie outside its buffer.
  void emitPrefetch(Operation *access, int64_t dim, int64_t steps);

  /// A vector for each of the sweep's totals, before any term.
  SmallVector<Value> getIdentities(plan::SweepOp sweep);
  /// Those totals, with the terms that the sweep's body has just computed.
  SmallVector<Value> accumulate(plan::SweepOp sweep, ValueRange totals);
  Value combine(graph::Reduction kind, Value x, Value y);
  /// Combines the lanes of a vector pairwise, into a scalar.
  Value combineLanes(graph::Reduction kind, Value vector);

  /// `value` in each lane, unless it is a vector.
  Value getVector(Value value);

  /// From now on only the first `count` lanes exist, or all if it is 0.
  void setTail(int64_t count);
  /// The conjunction of two masks, of which null means true.
  Value both(Value x, Value y);

  /// The kernel's, unless a product's input is being emitted.
  Dims extents;
  /// For each of the kernel's dimensions, the first lane's index, which along
  /// the contiguous one is a multiple of the lanes. It is an index or an
  /// integer.
  SmallVector<Value> point;
  /// Whether the point lies inside the kernel's space. Null means yes.
  Value isActive;
  /// From values of the kernel to what has been emitted for them.
  IRMapping values;
  /// On a CPU: the stores that bypass the cache. Each covers whole lines.
  DenseSet<Operation *> streamed;

private:
  Value getFirstLanes(int64_t count);
  void emitTailStore(Value buffer, Value index, Value vector);
  Value emitLoad(plan::LoadOp op);
  Value emitRead(plan::LoadOp op, Type type, Value laneMask);
  Value emitShuffledRead(plan::LoadOp op, VectorType type, Value laneMask);
  std::optional<int64_t> findAlignedRun(plan::LoadOp op, int64_t lowest,
                                        int64_t span) const;
  Dims getLaneOffsets(AffineExpr position) const;
  void emitStore(plan::StoreOp op);
  Value emitRandom(graph::RandomOp op);
  bool countsLanes(Value value) const;
  Value emitElementwise(Operation *op);
  bool comparesAllLanesAlike(Operation *op) const;

  /// `position` in the first lane or in each, in the narrowest type that
  /// serves.
  Value emitPosition(AffineExpr position, bool inEachLane);
  Value getShift(Operation *access) const;
  Value emitShiftedPosition(Operation *access, bool inEachLane);
  Value emitFirstIndex(Operation *access);
  llvm::MaybeAlign getKnownAlignment(Operation *access) const;

  ImplicitLocOpBuilder &b;
  Dims alignments;
  int64_t laneDim, lanes;
  /// Unless all lanes exist: how many do, and their mask.
  int64_t tailLanes = 0;
  Value activeLanes;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_LANEEMITTER_H
