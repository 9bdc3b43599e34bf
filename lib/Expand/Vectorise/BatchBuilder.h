//===- BatchBuilder.h - Writes the ops of one example for a batch ---------===//

#ifndef SUFFUSE_LIB_EXPAND_VECTORISE_BATCHBUILDER_H
#define SUFFUSE_LIB_EXPAND_VECTORISE_BATCHBUILDER_H

#include "lib/Expand/Vectorise/Vectorise.h"

#include "mlir/IR/IRMapping.h"

namespace suffuse {

inline Dims prepend(int64_t first, ArrayRef<int64_t> rest) {
  Dims all = {first};
  llvm::append_range(all, rest);
  return all;
}

/// A value is "folded" in the form that Vectorise.h describes, and "stacked"
/// with the examples along a new dimension.
class BatchBuilder {
public:
  BatchBuilder(graph::GraphBuilder &b, IRMapping &shared,
               ArrayRef<StringAttr> axes, const Batch &batch)
      : b(b), count(batch.groups * batch.each), shared(shared), axes(axes),
        groups(batch.groups) {}

  /// For a `BatchingOpInterface`, of which some operand varies.
  void visit(Operation *op);
  /// `batch` may be folded or stacked.
  void bind(Value value, Value batch);

  bool varies(Value value) const { return values.contains(value); }
  /// The one copy of a value that does not vary.
  Value getShared(Value value) { return shared.lookupOrDefault(value); }
  Value getFolded(Value value);
  SmallVector<Value> getFolded(ValueRange range);
  Value getStacked(Value value);
  RankedTensorType getFoldedType(Value value) const;
  RankedTensorType getStackedType(Value value) const;

  /// `op`, with folded results, on these operands or else on its own, folded.
  SmallVector<Value> grow(Operation *op, ValueRange operands);
  SmallVector<Value> grow(Operation *op);
  /// As `grow`, for an op that shares `fixed` among its rows. Empty if that
  /// varies.
  SmallVector<Value> growExcept(Operation *op, ArrayRef<OpOperand *> fixed,
                                bool isStacked = false);

  /// `batch`, with its groups on their ranks. `own` gives its last dimensions.
  Value distribute(Value batch, ArrayRef<dist::SplitAttr> own,
                   ArrayRef<StringAttr> rootAxes, bool isOpen);

  graph::GraphBuilder &b;
  const int64_t count;

private:
  SmallVector<Value> unroll(Operation *op);

  IRMapping &shared;
  ArrayRef<StringAttr> axes;
  int64_t groups;
  DenseMap<Value, Value> values;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_VECTORISE_BATCHBUILDER_H
