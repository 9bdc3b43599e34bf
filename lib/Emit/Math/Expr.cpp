//===- Expr.cpp - Values with operators, for writing formulas -------------===//

#include "lib/Emit/Math/Expr.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace suffuse::formula {

Type Expr::getElementType() const { return getElementTypeOrSelf(value); }

int Expr::getFractionBits() const {
  return llvm::cast<FloatType>(getElementType()).getFPMantissaWidth() - 1;
}

int Expr::getBias() const {
  return APFloat::semanticsMaxExponent(
      llvm::cast<FloatType>(getElementType()).getFloatSemantics());
}

Type Expr::withShape(Type elementType) const {
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    return vector.clone(elementType);
  return elementType;
}

FloatType Expr::getFloatType(int width) const {
  return width == 32 ? builder->getF32Type() : builder->getF64Type();
}

Expr Expr::materialize(const Operand &operand) const {
  if (const auto *expr = std::get_if<Expr>(&operand.content))
    return *expr;

  Type type = getElementType();
  TypedAttr number;
  if (const auto *real = std::get_if<double>(&operand.content))
    number = FloatAttr::get(type, *real);
  else if (isFloat())
    number = FloatAttr::get(type, std::get<int64_t>(operand.content));
  else
    number = IntegerAttr::get(
        type, APInt(64, std::get<int64_t>(operand.content)).trunc(getWidth()));
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    number = DenseElementsAttr::get(vector, Attribute(number));
  return wrap(arith::ConstantOp::create(*builder, loc, number));
}

Expr Expr::compare(arith::CmpFPredicate predicate, const Operand &other) const {
  return wrap(arith::CmpFOp::create(*builder, loc, predicate, value,
                                    materialize(other).value));
}

Expr Expr::compare(arith::CmpIPredicate predicate, const Operand &other) const {
  return wrap(arith::CmpIOp::create(*builder, loc, predicate, value,
                                    materialize(other).value));
}

Expr Expr::operator+(const Operand &other) const {
  return isFloat() ? apply<arith::AddFOp>(other) : apply<arith::AddIOp>(other);
}

Expr Expr::operator-(const Operand &other) const {
  return isFloat() ? apply<arith::SubFOp>(other) : apply<arith::SubIOp>(other);
}

Expr Expr::operator*(const Operand &other) const {
  return isFloat() ? apply<arith::MulFOp>(other) : apply<arith::MulIOp>(other);
}

Expr Expr::operator==(const Operand &other) const {
  return isFloat() ? compare(arith::CmpFPredicate::OEQ, other)
                   : compare(arith::CmpIPredicate::eq, other);
}

Expr Expr::operator!=(const Operand &other) const {
  return isFloat() ? compare(arith::CmpFPredicate::UNE, other)
                   : compare(arith::CmpIPredicate::ne, other);
}

Expr Expr::operator-() const { return apply<arith::NegFOp>(); }

Expr Expr::operator/(const Operand &other) const {
  return apply<arith::DivFOp>(other);
}

Expr Expr::operator<(const Operand &other) const {
  return compare(arith::CmpFPredicate::OLT, other);
}

Expr Expr::operator>(const Operand &other) const {
  return compare(arith::CmpFPredicate::OGT, other);
}

Expr Expr::operator&(const Operand &other) const {
  return apply<arith::AndIOp>(other);
}

Expr Expr::operator|(const Operand &other) const {
  return apply<arith::OrIOp>(other);
}

Expr Expr::operator^(const Operand &other) const {
  return apply<arith::XOrIOp>(other);
}

Expr Expr::operator<<(int count) const { return apply<arith::ShLIOp>(count); }

Expr Expr::operator>>(int count) const { return apply<arith::ShRUIOp>(count); }

Expr Expr::asBits() const {
  return cast<arith::BitcastOp>(builder->getIntegerType(getWidth()));
}

Expr Expr::asFloat() const {
  return cast<arith::BitcastOp>(getFloatType(getWidth()));
}

Expr Expr::toFloat(int width) const {
  if (width == getWidth())
    return *this;
  Type type = getFloatType(width);
  return width > getWidth() ? cast<arith::ExtFOp>(type)
                            : cast<arith::TruncFOp>(type);
}

Expr Expr::toInteger(int width) const {
  if (width == getWidth())
    return *this;
  Type type = builder->getIntegerType(width);
  return width > getWidth() ? cast<arith::ExtUIOp>(type)
                            : cast<arith::TruncIOp>(type);
}

Expr operator-(double left, const Expr &right) {
  return right.materialize(left) - right;
}

Expr operator/(double left, const Expr &right) {
  return right.materialize(left) / right;
}

Expr select(const Expr &condition, const Operand &ifTrue, const Expr &ifFalse) {
  return condition.apply<arith::SelectOp>(ifFalse.materialize(ifTrue), ifFalse);
}

Expr select(const Expr &condition, const Expr &ifTrue, double ifFalse) {
  return select(condition, ifTrue, ifTrue.materialize(ifFalse));
}

Expr hasBits(const Expr &x, int64_t mask) { return (x & mask) != 0; }

Expr fma(const Expr &a, const Operand &b, const Operand &c) {
  return a.apply<math::FmaOp>(b, c);
}

Expr abs(const Expr &x) { return x.apply<math::AbsFOp>(); }

Expr sqrt(const Expr &x) { return x.apply<math::SqrtOp>(); }

Expr copySign(const Expr &magnitude, const Expr &sign) {
  return magnitude.apply<math::CopySignOp>(sign);
}

Expr flipSign(const Expr &x, const Expr &bits) {
  Expr sign = bits & (uint64_t{1} << (x.getWidth() - 1));
  return (x.asBits() ^ sign).asFloat();
}

Expr atMost(const Expr &x, double high) { return select(x > high, high, x); }

Expr clamp(const Expr &x, double low, double high) {
  return atMost(select(x < low, low, x), high);
}

Rounded roundProduct(const Expr &x, double factor, int offset) {
  // Floats near this one are exactly 1 apart, so adding it rounds.
  double shift = std::ldexp(1.5, x.getFractionBits()) + offset;
  Expr shifted = fma(x, factor, shift);
  return {shifted - shift, shifted.asBits()};
}

Constant Constant::splitFor(const Expr &x) const {
  if (x.getWidth() == 64)
    return *this;
  double rounded = static_cast<float>(high);
  return {rounded, (high - rounded) + low};
}

Expr Polynomial::operator()(const Expr &x) const {
  ArrayRef<double> coefficients = x.getWidth() == 32 ? f32 : f64;
  Expr sum = x.materialize(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

} // namespace suffuse::formula
