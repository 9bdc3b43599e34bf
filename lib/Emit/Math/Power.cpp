//===- Power.cpp - Powers and the reciprocal square root ------------------===//

#include "lib/Emit/Math/Functions.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace suffuse::formula {
namespace {

/// e^(y ln x). The exponential magnifies the error of its argument by the size
/// of that argument, so the product needs more precision than the result.
Expr powOfMagnitude(const Expr &x, const Expr &y) {
  if (x.getWidth() == 32) {
    Expr logarithm = log(x.toFloat(64));
    return exp(logarithm * y.toFloat(64)).toFloat(32);
  }
  DoubleWord logarithm = logAsDoubleWord(x);
  DoubleWord product = DoubleWord::product(y, logarithm.high);
  return expOfDoubleWord({product.high, fma(y, logarithm.low, product.low)});
}

/// False for NaN. Infinities count as integers.
Expr isInteger(const Expr &x) { return x.apply<math::RoundEvenOp>() == x; }

} // namespace

Expr pow(const Expr &x, const Expr &y) {
  Expr base = abs(x);
  // These give 1 even if the other operand is infinite or NaN.
  Expr isOne = base == 1;
  isOne = isOne | (y == 0);
  Expr magnitude = select(isOne, 1, powOfMagnitude(base, y));

  Expr isEven = isInteger(y * 0.5);
  Expr ofInteger = select(isEven, magnitude, copySign(magnitude, x));
  Expr hasNoRoot = x < 0;
  hasNoRoot = hasNoRoot & (base < infinity);
  Expr ofFraction = select(hasNoRoot, notANumber, magnitude);
  return select(isInteger(y), ofInteger, ofFraction);
}

Expr rsqrt(const Expr &x) { return 1 / sqrt(x); }

} // namespace suffuse::formula
