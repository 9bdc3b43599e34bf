//===- Functions.h - The formulas behind expandMath -----------------------===//
//
// Functions take f32 or f64, and treat special values as C does unless they say
// otherwise.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_MATH_FUNCTIONS_H
#define SUFFUSE_LIB_EMIT_MATH_FUNCTIONS_H

#include "lib/Emit/Math/Expr.h"

namespace suffuse::formula {

/// The unrounded sum of a float and a far smaller one.
struct DoubleWord {
  Expr high, low;

  /// a + b exactly, provided that `a` is zero or has the larger magnitude.
  static DoubleWord sum(const Expr &a, const Expr &b) {
    Expr high = a + b;
    return {high, b - (high - a)};
  }

  /// a * b exactly, unless it overflows or underflows.
  static DoubleWord product(const Expr &a, const Operand &b) {
    Expr high = a * b;
    return {high, fma(a, b, -high)};
  }
};

// Exponential.cpp
Expr exp(const Expr &x);
/// A softmax's weight, for x <= 0 in f32, at half the cost of `exp`. The error
/// is below 2^-23 of the largest weight, which is 1. Below 2^-126 it gives 0.
Expr expOfNonPositive(const Expr &x);
/// Ignores the low word where the high one is huge or not finite.
Expr expOfDoubleWord(const DoubleWord &x);
Expr exp2(const Expr &x);
Expr expm1(const Expr &x);
Expr tanh(const Expr &x);
Expr erf(const Expr &x);

// Logarithm.cpp
Expr log(const Expr &x);
/// Assumes that `x` is positive, finite and not subnormal.
Expr logOfNormal(const Expr &x);
/// The logarithm of an f64, to about 64 bits. Where the high word is not
/// finite, the low one means nothing.
DoubleWord logAsDoubleWord(const Expr &x);
Expr log2(const Expr &x);
Expr log10(const Expr &x);
Expr log1p(const Expr &x);

// Power.cpp
Expr pow(const Expr &x, const Expr &y);
Expr rsqrt(const Expr &x);

// Trigonometric.cpp
Expr sin(const Expr &x);
Expr cos(const Expr &x);
Expr tan(const Expr &x);
/// sin(2 pi * phase / 2^32) in f32, for an i32 `phase`.
Expr sinOfPhase(const Expr &phase);

// Conversion.cpp
/// Converts between any two of bf16, f16, f32 and f64, rounding once.
Expr convertFloat(const Expr &x, mlir::Type elementType);
/// Converts an integer of up to 64 bits, rounding once.
Expr convertIntegerToBF16(const Expr &x, bool isSigned);

/// One block of Philox4x32-10.
/// Takes each word in the low half of an i64, ignores the high half, and gives
/// i32. Vector units multiply in 64-bit lanes, so staying there saves shuffles.
std::array<Expr, 4> philox(std::array<Expr, 4> words, std::array<Expr, 2> key);

} // namespace suffuse::formula

#endif // SUFFUSE_LIB_EMIT_MATH_FUNCTIONS_H
