//===- BatchBuilder.cpp - Writes the ops of one example for a batch -------===//

#include "lib/Expand/Vectorise/BatchBuilder.h"
#include "lib/Expand/Vectorise/MeshAxes.h"
#include "lib/OpInterfaces.h"

using namespace suffuse;

RankedTensorType BatchBuilder::getFoldedType(Value value) const {
  Dims shape = rankOf(value) == 0 ? Dims{1} : Dims(shapeOf(value));
  shape[0] *= count;
  return typeOf(value).clone(shape);
}

void BatchBuilder::bind(Value value, Value batch) {
  values[value] = b.reshape(batch, getFoldedType(value).getShape());
}

Value BatchBuilder::getFolded(Value value) {
  if (!value || varies(value))
    return values.lookup(value);
  ArrayRef<int64_t> shape = shapeOf(value);
  ArrayRef<int64_t> folded = getFoldedType(value).getShape();
  if (shape.empty() || shape[0] == 1)
    return b.spread(getShared(value), folded);
  return b.reshape(b.broadcast(getShared(value), prepend(count, shape),
                               dimRange(1, rankOf(value) + 1)),
                   folded);
}

SmallVector<Value> BatchBuilder::getFolded(ValueRange range) {
  return llvm::map_to_vector(range,
                             [&](Value value) { return getFolded(value); });
}

Value BatchBuilder::getStacked(Value value) {
  return b.reshape(getFolded(value), prepend(count, shapeOf(value)));
}

Value BatchBuilder::distribute(Value batch, ArrayRef<dist::SplitAttr> own,
                               ArrayRef<StringAttr> rootAxes, bool isOpen) {
  Operation *user = b.builder.getBlock()->getParentOp();
  MLIRContext *context = b.builder.getContext();
  // Even splits would divide a group, where some ranks have none.
  SmallVector<DenseI64ArrayAttr> shards;
  int64_t ranks = *countRanks(user, axes), rows = shapeOf(batch)[0] / groups;
  for (int64_t rank = 0; groups < ranks && rank < ranks; ++rank)
    shards.push_back(b.builder.getDenseI64ArrayAttr(
        rank < groups ? Dims{rank * rows, (rank + 1) * rows} : Dims()));
  SmallVector<dist::SplitAttr> dims(rankOf(batch) - own.size(),
                                    dist::SplitAttr::get(context, {}, {}));
  dims.front() = dist::SplitAttr::get(context, axes, shards);
  llvm::append_range(dims, own);
  return constrain(b, batch, dims, rootAxes, isOpen);
}

RankedTensorType BatchBuilder::getStackedType(Value value) const {
  return typeOf(value).clone(prepend(count, shapeOf(value)));
}

void BatchBuilder::visit(Operation *op) {
  SmallVector<Value> results =
      cast<BatchingOpInterface>(op).buildBatched(*this);
  if (results.size() != op->getNumResults())
    results = unroll(op);
  for (auto [old, result] : llvm::zip(op->getResults(), results))
    bind(old, result);
}

SmallVector<Value> BatchBuilder::grow(Operation *op, ValueRange operands) {
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(getFoldedType(result));
  return b.recreateAll(op, operands, types)->getResults();
}

SmallVector<Value> BatchBuilder::grow(Operation *op) {
  return grow(op, getFolded(op->getOperands()));
}

SmallVector<Value> BatchBuilder::growExcept(Operation *op,
                                            ArrayRef<OpOperand *> fixed,
                                            bool isStacked) {
  SmallVector<Value> operands;
  for (OpOperand &use : op->getOpOperands()) {
    bool isFixed = llvm::is_contained(fixed, &use);
    if (isFixed && varies(use.get()))
      return {};
    operands.push_back(isFixed     ? getShared(use.get())
                       : isStacked ? getStacked(use.get())
                                   : getFolded(use.get()));
  }
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(isStacked ? getStackedType(result) : getFoldedType(result));
  return b.recreateAll(op, operands, types)->getResults();
}

/// One example after the other, which is right for any op.
SmallVector<Value> BatchBuilder::unroll(Operation *op) {
  SmallVector<SmallVector<Value>> pieces(op->getNumResults());
  for (int64_t example = 0; example < count; ++example) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return varies(operand) ? b.take(getStacked(operand), 0, example)
                             : getShared(operand);
    });
    Operation *copy = b.recreateAll(op, operands, op->getResultTypes());
    for (auto [own, result] : llvm::zip(pieces, copy->getResults()))
      own.push_back(b.reshape(result, prepend(1, shapeOf(result))));
  }
  return llvm::map_to_vector(
      pieces, [&](ArrayRef<Value> own) { return b.concat(own, 0); });
}
