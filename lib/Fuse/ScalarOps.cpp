//===- ScalarOps.cpp - Elementwise ops on one element ---------------------===//

#include "lib/Fuse/ScalarOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace suffuse;
using graph::GraphBuilder;

Type suffuse::getComputeType(Type elementType) {
  return isNarrowFloat(elementType) ? Float32Type::get(elementType.getContext())
                                    : elementType;
}

Value suffuse::buildScalarConstant(GraphBuilder &b, arith::ConstantOp splat) {
  auto element =
      cast<SplatElementsAttr>(splat.getValue()).getSplatValue<TypedAttr>();
  if (isNarrowFloat(element.getType()))
    element = b.builder.getF32FloatAttr(
        cast<FloatAttr>(element).getValue().convertToFloat());
  return b.create<arith::ConstantOp>(element);
}

/// Processors trap on x / 0 and on the lowest integer / -1, and lanes that are
/// masked off hold zeros. So x / 0 is x, and x % 0 is 0.
static Value buildSafeDivision(GraphBuilder &b, Operation *op, Value x,
                               Value y) {
  auto equals = [&](Value value, int64_t constant) -> Value {
    return b.create<arith::CmpIOp>(
        arith::CmpIPredicate::eq, value,
        b.create<arith::ConstantIntOp>(value.getType(), constant));
  };
  int64_t lowest = llvm::minIntN(x.getType().getIntOrFloatBitWidth());
  Value xIsLowest = equals(x, lowest);
  Value overflows = b.create<arith::AndIOp>(xIsLowest, equals(y, -1));
  Value traps = b.create<arith::OrIOp>(overflows, equals(y, 0));
  Value divisor = b.create<arith::SelectOp>(traps, b.constant(1, y), y);
  return b.recreate(op, {x, divisor}, x.getType());
}

/// Whether the result of `op` fits in any type that its operands fit in.
static bool needsNoRounding(Operation *op) {
  return isa<arith::NegFOp, arith::SelectOp, arith::MaximumFOp,
             arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp,
             math::AbsFOp, math::CopySignOp, math::FloorOp, math::CeilOp,
             math::RoundEvenOp>(op);
}

static Value buildUnrounded(GraphBuilder &b, Operation *op,
                            ArrayRef<Value> operands) {
  Type element = elementOf(op->getResult(0));
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return b.cast(operands[0], element);
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return b.recreate(op, operands, element);
  if (isa<arith::BitcastOp>(op))
    return b.create<arith::BitcastOp>(
        element, b.cast(operands[0], elementOf(op->getOperand(0))));
  if (isa<arith::DivSIOp, arith::RemSIOp>(op))
    return buildSafeDivision(b, op, operands[0], operands[1]);

  // The general power is some fifty times dearer than these.
  APFloat exponent(0.0);
  if (isa<math::PowFOp>(op) &&
      matchPattern(operands[1], m_ConstantFloat(&exponent))) {
    Value x = operands[0];
    if (exponent.isExactlyValue(2))
      return b.mul(x, x);
    if (exponent.isExactlyValue(3))
      return b.mul(b.mul(x, x), x);
  }

  Value scalar = b.recreate(op, operands, getComputeType(element));
  scalar.getDefiningOp()->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  return scalar;
}

Value suffuse::buildScalarOp(GraphBuilder &b, Operation *op,
                             ArrayRef<Value> operands) {
  Value scalar = buildUnrounded(b, op, operands);
  return needsNoRounding(op)
             ? scalar
             : b.widen(b.cast(scalar, elementOf(op->getResult(0))));
}
