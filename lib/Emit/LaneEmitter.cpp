//===- LaneEmitter.cpp - A kernel's scalar body, on several points at once ===//

#include "lib/Emit/LaneEmitter.h"
#include "dialects/Graph/Builder.h"
#include "lib/Emit/Math/Math.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;
using graph::Reduction;

static Type getStorageElement(Type element) {
  if (element.isInteger(1) || isNarrowFloat(element))
    return IntegerType::get(element.getContext(), 8 * getElementBytes(element));
  return element;
}

MemRefType suffuse::getStorageType(Type argument) {
  auto type = cast<MemRefType>(argument);
  return MemRefType::get(type.getShape(),
                         getStorageElement(type.getElementType()));
}

static bool isVector(Value value) {
  return value && isa<VectorType>(value.getType());
}

/// A scalar or a vector of `element`, as `type` is.
static Type withElement(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

static Value getConstant(ImplicitLocOpBuilder &b, TypedAttr element,
                         Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    element = DenseElementsAttr::get(vector, Attribute(element));
  return arith::ConstantOp::create(b, element);
}

static Value getZero(ImplicitLocOpBuilder &b, Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

LaneEmitter::LaneEmitter(ImplicitLocOpBuilder &b, plan::KernelOp kernel,
                         ValueRange buffers, int64_t lanes)
    : b(b), extents(kernel.getExtents()), laneDim(kernel.getContiguousDim()),
      lanes(lanes) {
  point.resize(extents.size());
  values.map(kernel.getBody().getArguments(), buffers);
}

VectorType LaneEmitter::getVectorType(Type element) const {
  return VectorType::get(lanes, element);
}

Value LaneEmitter::getVector(Value value) {
  if (isVector(value))
    return value;
  return vector::BroadcastOp::create(b, getVectorType(value.getType()), value);
}

Value LaneEmitter::getIdentity(Reduction kind, Type element) {
  return getConstant(b, graph::getIdentity(kind, element),
                     getVectorType(element));
}

Value LaneEmitter::combine(Reduction kind, Value x, Value y) {
  using arith::AtomicRMWKind;
  auto choose = [&](AtomicRMWKind sum, AtomicRMWKind max, AtomicRMWKind min) {
    if (kind == Reduction::Sum)
      return arith::getReductionOp(sum, b, b.getLoc(), x, y);
    return arith::getReductionOp(kind == Reduction::Max ? max : min, b,
                                 b.getLoc(), x, y);
  };
  Type element = getElementTypeOrSelf(x);
  if (isa<FloatType>(element))
    return choose(AtomicRMWKind::addf, AtomicRMWKind::maximumf,
                  AtomicRMWKind::minimumf);
  if (element.isInteger(1))
    return choose(AtomicRMWKind::addi, AtomicRMWKind::ori, AtomicRMWKind::andi);
  return choose(AtomicRMWKind::addi, AtomicRMWKind::maxs, AtomicRMWKind::mins);
}

Value LaneEmitter::combineLanes(Reduction kind, Value vector) {
  for (int64_t half = lanes / 2; half > 0; half /= 2) {
    Value low = vector::ShuffleOp::create(b, vector, vector, dimRange(0, half));
    Value high =
        vector::ShuffleOp::create(b, vector, vector, dimRange(half, 2 * half));
    vector = combine(kind, low, high);
  }
  return vector::ExtractOp::create(b, vector, 0);
}

Value LaneEmitter::emitPosition(AffineExpr position, ArrayRef<Value> dims,
                                Type type) {
  if (auto constant = dyn_cast<AffineConstantExpr>(position))
    return getConstant(
        b, b.getIntegerAttr(getElementTypeOrSelf(type), constant.getValue()),
        type);
  if (auto dim = dyn_cast<AffineDimExpr>(position))
    return dims[dim.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(position);
  Value left = emitPosition(binary.getLHS(), dims, type);
  Value right = emitPosition(binary.getRHS(), dims, type);
  switch (position.getKind()) {
  case AffineExprKind::Add:
    return arith::AddIOp::create(b, left, right);
  case AffineExprKind::Mul:
    return arith::MulIOp::create(b, left, right);
  case AffineExprKind::Mod:
    return arith::RemUIOp::create(b, left, right);
  default:
    return arith::DivUIOp::create(b, left, right);
  }
}

Value LaneEmitter::emitLanePositions(AffineExpr position, Type element) {
  VectorType type = getVectorType(element);
  SmallVector<Value> dims(point.size());
  for (auto [dim, index] : llvm::enumerate(point))
    if (dim == laneDim || position.isFunctionOfDim(dim))
      dims[dim] = getVector(arith::IndexCastOp::create(b, element, index));
  auto steps =
      llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) -> Attribute {
        return b.getIntegerAttr(element, lane);
      });
  dims[laneDim] = arith::AddIOp::create(
      b, dims[laneDim],
      arith::ConstantOp::create(b, DenseElementsAttr::get(type, steps)));
  return emitPosition(position, dims, type);
}

Value LaneEmitter::emitLoad(plan::LoadOp op) {
  Value buffer = values.lookup(op.getBuffer());
  Type stored = getStorageElement(op.getType());
  AffineExpr position = plan::getPosition(op);
  std::optional<int64_t> stride = plan::getStride(position, laneDim);
  Value mask = op.getMask() ? values.lookup(op.getMask()) : Value();
  auto getFirst = [&] {
    return emitPosition(position, point, b.getIndexType());
  };

  Value loaded;
  if (stride == 0 && !isVector(mask)) {
    Value index = getFirst();
    if (mask)
      index =
          arith::SelectOp::create(b, mask, index, getZero(b, index.getType()));
    loaded = memref::LoadOp::create(b, buffer, index);
    if (mask)
      loaded = arith::SelectOp::create(b, mask, loaded, getZero(b, stored));
  } else {
    VectorType type = getVectorType(stored);
    mask = mask ? getVector(mask) : activeLanes;
    if (op.getMask() && activeLanes)
      mask = arith::AndIOp::create(b, mask, activeLanes);
    if (stride == 1 && !mask) {
      loaded = vector::LoadOp::create(b, type, buffer, getFirst());
    } else if (stride == 1) {
      Value index = getFirst();
      loaded = vector::MaskedLoadOp::create(b, type, buffer, index, mask,
                                            getZero(b, type));
    } else {
      loaded = emitGather(buffer, position, mask);
    }
  }

  Type type = withElement(loaded.getType(), op.getType());
  if (op.getType().isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, loaded,
                                 getZero(b, loaded.getType()));
  return b.createOrFold<arith::BitcastOp>(type, loaded);
}

Value LaneEmitter::emitGather(Value buffer, AffineExpr position, Value mask) {
  bool fits32 = true;
  position.walk([&](AffineExpr part) {
    auto [low, high] = plan::getRange(part, extents);
    fits32 &= llvm::isInt<32>(low) && llvm::isInt<32>(high);
  });
  Value indices =
      emitLanePositions(position, b.getIntegerType(fits32 ? 32 : 64));
  if (!mask)
    mask = getVector(arith::ConstantOp::create(b, b.getBoolAttr(true)));
  VectorType type = getVectorType(getElementTypeOrSelf(buffer));
  Value base = getZero(b, b.getIndexType());
  return vector::GatherOp::create(b, type, buffer, base, indices, mask,
                                  getZero(b, type));
}

void LaneEmitter::emitStore(plan::StoreOp op) {
  Value buffer = values.lookup(op.getBuffer());
  Value value = values.lookup(op.getValue());
  Type stored = withElement(value.getType(), getElementTypeOrSelf(buffer));
  value = op.getValue().getType().isInteger(1)
              ? arith::ExtUIOp::create(b, stored, value)
              : b.createOrFold<arith::BitcastOp>(stored, value);

  AffineExpr position = plan::getPosition(op);
  Value index = emitPosition(position, point, b.getIndexType());
  if (!position.isFunctionOfDim(laneDim))
    memref::StoreOp::create(
        b, isVector(value) ? vector::ExtractOp::create(b, value, 0) : value,
        buffer, index);
  else if (activeLanes)
    vector::MaskedStoreOp::create(b, buffer, index, activeLanes,
                                  getVector(value));
  else
    vector::StoreOp::create(b, getVector(value), buffer, index);
}

Value LaneEmitter::emitElementwise(Operation *op) {
  SmallVector<Value> operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return values.lookup(operand); });
  Type type = op->getResult(0).getType();
  if (llvm::any_of(operands, isVector)) {
    type = getVectorType(type);
    for (Value &operand : operands)
      operand = getVector(operand);
  }
  if (auto random = dyn_cast<graph::RandomOp>(op))
    return buildRandom(
        b, b.getLoc(), random.getDistribution() == graph::Distribution::Normal,
        {operands[0], operands[1], operands[2], operands[3], operands[4]});
  return graph::GraphBuilder(b, b.getLoc()).recreate(op, operands, type);
}

void LaneEmitter::emit(Operation *op) {
  b.setLoc(op->getLoc());
  if (auto store = dyn_cast<plan::StoreOp>(op))
    return emitStore(store);

  Value result;
  AffineExpr position = plan::getPosition(op);
  if (auto load = dyn_cast<plan::LoadOp>(op))
    result = emitLoad(load);
  else if (!position)
    result = emitElementwise(op);
  else if (position.isFunctionOfDim(laneDim))
    result = emitLanePositions(position, b.getI64Type());
  else
    result = arith::IndexCastOp::create(
        b, b.getI64Type(), emitPosition(position, point, b.getIndexType()));
  values.map(op->getResult(0), result);
}
