//===- Builder.cpp - Writes graph ops as formulas -------------------------===//

#include "dialects/Graph/Builder.h"

#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;
using namespace suffuse::graph;

Operation *GraphBuilder::recreateAll(Operation *op, ValueRange operands,
                                     TypeRange types) {
  return builder.insert(Operation::create(
      op->getLoc(), op->getName(), types, operands, op->getRawDictionaryAttrs(),
      op->getPropertiesStorage(), /*successors=*/{}, op->getNumRegions()));
}

Value GraphBuilder::splat(TypedAttr element, ArrayRef<int64_t> shape) {
  return create<arith::ConstantOp>(DenseElementsAttr::get(
      RankedTensorType::get(shape, element.getType()), Attribute(element)));
}

Value GraphBuilder::constant(double value, Value like) {
  Type type = getElementTypeOrSelf(like);
  TypedAttr element = isa<FloatType>(type)
                          ? TypedAttr(FloatAttr::get(type, value))
                          : IntegerAttr::get(type, static_cast<int64_t>(value));
  if (auto shaped = dyn_cast<ShapedType>(like.getType()))
    element = DenseElementsAttr::get(shaped, Attribute(element));
  return create<arith::ConstantOp>(element);
}

Value GraphBuilder::iota(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  return create<IotaOp>(RankedTensorType::get(shape, builder.getI64Type()),
                        strides);
}

Value GraphBuilder::cast(Value value, Type elementType) {
  Type from = getElementTypeOrSelf(value);
  if (from == elementType)
    return value;
  Type type = isa<RankedTensorType>(value.getType())
                  ? typeOf(value).clone(elementType)
                  : elementType;
  if (auto widened = value.getDefiningOp<arith::ExtFOp>();
      widened && widened.getIn().getType() == type)
    return widened.getIn();
  if (isa<IntegerType>(from))
    return create<arith::SIToFPOp>(type, value);
  if (isa<IntegerType>(elementType))
    return create<arith::FPToSIOp>(type, value);
  if (isNarrowFloat(from) && isNarrowFloat(elementType))
    return cast(widen(value), elementType);
  if (from.getIntOrFloatBitWidth() < elementType.getIntOrFloatBitWidth())
    return create<arith::ExtFOp>(type, value);
  return create<arith::TruncFOp>(type, value);
}

Value GraphBuilder::widen(Value value) {
  return isNarrowFloat(getElementTypeOrSelf(value))
             ? cast(value, builder.getF32Type())
             : value;
}

Value GraphBuilder::reshape(Value value, ArrayRef<int64_t> shape) {
  return builder.createOrFold<ReshapeOp>(loc, typeOf(value).clone(shape),
                                         value);
}

Value GraphBuilder::transpose(Value value, ArrayRef<int64_t> dims) {
  return builder.createOrFold<TransposeOp>(
      loc, typeOf(value).clone(pick(shapeOf(value), dims)), value, dims);
}

Value GraphBuilder::slice(Value value, ArrayRef<int64_t> start,
                          ArrayRef<int64_t> shape) {
  return builder.createOrFold<SliceOp>(loc, typeOf(value).clone(shape), value,
                                       start, Dims(shape.size(), 1));
}

Value GraphBuilder::broadcast(Value value, ArrayRef<int64_t> shape,
                              ArrayRef<int64_t> dims) {
  return builder.createOrFold<BroadcastOp>(loc, typeOf(value).clone(shape),
                                           value, dims);
}

Value GraphBuilder::spread(Value value, ArrayRef<int64_t> shape) {
  return broadcast(value, shape, dimRange(0, rankOf(value)));
}

Value GraphBuilder::take(Value value, ArrayRef<int64_t> dims, int64_t index) {
  int64_t rank = rankOf(value);
  Dims shape(shapeOf(value)), start(rank, 0);
  for (int64_t dim : dims) {
    shape[dim] = 1;
    start[dim] = index;
  }
  return reshape(slice(value, start, shape),
                 pick<int64_t>(shape, otherDims(rank, dims)));
}

Value GraphBuilder::narrow(Value value, int64_t dim, int64_t first,
                           int64_t count, int64_t step) {
  Dims shape(shapeOf(value)), start(shape.size(), 0), steps(shape.size(), 1);
  shape[dim] = count;
  start[dim] = first;
  steps[dim] = step;
  return builder.createOrFold<SliceOp>(loc, typeOf(value).clone(shape), value,
                                       start, steps);
}

Value GraphBuilder::pad(Value value, int64_t dim, int64_t low, int64_t high) {
  SmallVector<Value> parts;
  auto addZeros = [&](int64_t count) {
    Dims shape(shapeOf(value));
    shape[dim] = count;
    if (count > 0)
      parts.push_back(zeros(elementOf(value), shape));
  };
  addZeros(low);
  parts.push_back(value);
  addZeros(high);
  return concat(parts, dim);
}

Value GraphBuilder::gather(Value value, int64_t dim,
                           ArrayRef<int64_t> indices) {
  Dims shape(shapeOf(value));
  shape[dim] = std::ssize(indices);
  Value known = create<arith::ConstantOp>(builder.getI64TensorAttr(indices));
  return create<GatherOp>(typeOf(value).clone(shape), value, known, dim);
}

Value GraphBuilder::concat(ValueRange values, int64_t dim) {
  Dims shape(shapeOf(values.front()));
  for (Value value : values.drop_front())
    shape[dim] += shapeOf(value)[dim];
  return builder.createOrFold<ConcatOp>(
      loc, typeOf(values.front()).clone(shape), values, dim);
}

Value GraphBuilder::stack(ValueRange values) {
  Dims shape(shapeOf(values.front()));
  shape.push_back(1);
  return concat(llvm::map_to_vector(
                    values, [&](Value value) { return spread(value, shape); }),
                std::ssize(shape) - 1);
}

Value GraphBuilder::reduce(Reduction kind, Value value,
                           ArrayRef<int64_t> dims) {
  Dims shape = pick(shapeOf(value), otherDims(rankOf(value), dims));
  return builder.createOrFold<ReduceOp>(loc, typeOf(value).clone(shape), kind,
                                        value, dims);
}

Value GraphBuilder::numberRows(int64_t extent, int64_t run, int64_t rows,
                               Value first) {
  int64_t runs = llvm::divideCeilSigned(extent, run);
  Dims shape = {runs, rows / runs};
  auto below = [&](Value index, int64_t end) -> Value {
    return create<arith::MinSIOp>(index, constant(end - 1, index));
  };
  Value within = iota(shape, {0, 1});
  within = below(create<arith::AddIOp>(within, spread(first, shape)), run);
  Value index = create<arith::AddIOp>(iota(shape, {run, 0}), within);
  return reshape(below(index, extent), rows);
}
