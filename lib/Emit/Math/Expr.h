//===- Expr.h - Values with operators, for writing formulas ---------------===//
//
// Every operator builds one op, on scalars or on vectors. C++ leaves the order
// of a call's arguments open, so at most one of them should build anything:
// then the IR is the same whichever compiler built Suffuse.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_MATH_EXPR_H
#define SUFFUSE_LIB_EMIT_MATH_EXPR_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

#include <concepts>
#include <limits>
#include <variant>
#include <vector>

namespace suffuse::formula {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

class Operand;

/// A float or integer value, and the builder that adds ops on it.
class Expr {
public:
  Expr(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value)
      : builder(&builder), loc(loc), value(value) {}

  mlir::Value getValue() const { return value; }
  mlir::OpBuilder &getBuilder() const { return *builder; }
  mlir::Type getElementType() const;
  int getWidth() const { return getElementType().getIntOrFloatBitWidth(); }

  /// The stored bits of a float's significand: 23 for f32.
  int getFractionBits() const;
  /// The bias of a float's exponent: 127 for f32.
  int getBias() const;

  /// `operand` as a value. A number becomes a constant of this value's type.
  Expr materialize(const Operand &operand) const;

  Expr operator+(const Operand &other) const;
  Expr operator-(const Operand &other) const;
  Expr operator*(const Operand &other) const;
  Expr operator==(const Operand &other) const;
  Expr operator!=(const Operand &other) const;

  // On floats alone. A comparison with NaN is false.
  Expr operator-() const;
  Expr operator/(const Operand &other) const;
  Expr operator<(const Operand &other) const;
  Expr operator>(const Operand &other) const;

  // On integers alone. `>>` shifts zeros in.
  Expr operator&(const Operand &other) const;
  Expr operator|(const Operand &other) const;
  Expr operator^(const Operand &other) const;
  Expr operator<<(int count) const;
  Expr operator>>(int count) const;

  /// The same bits, as an integer.
  Expr asBits() const;
  /// The same 32 or 64 bits, as a float.
  Expr asFloat() const;
  /// Extends or rounds an f32 or f64 to the one of them that has `width` bits.
  Expr toFloat(int width) const;
  /// Truncates an integer, or extends it with zeros.
  Expr toInteger(int width) const;

  /// Builds an `Op` whose operands are this value and then `others`.
  template <typename Op, typename... Others>
  Expr apply(const Others &...others) const {
    return wrap(Op::create(
        *builder, loc, mlir::ValueRange{value, materialize(others).value...}));
  }

  /// Builds the cast `Op` to `elementType`, which keeps the shape.
  template <typename Op>
  Expr cast(mlir::Type elementType) const {
    return wrap(Op::create(*builder, loc, withShape(elementType), value));
  }

  Expr compare(mlir::arith::CmpIPredicate predicate,
               const Operand &other) const;

private:
  Expr compare(mlir::arith::CmpFPredicate predicate,
               const Operand &other) const;
  Expr wrap(mlir::Value other) const { return {*builder, loc, other}; }
  bool isFloat() const { return getElementType().isFloat(); }
  mlir::Type withShape(mlir::Type elementType) const;
  mlir::FloatType getFloatType(int width) const;

  mlir::OpBuilder *builder;
  mlir::Location loc;
  mlir::Value value;
};

/// A value, or a number that takes the type of the value that it meets.
class Operand {
public:
  Operand(const Expr &expr) : content(expr) {}
  Operand(double real) : content(real) {}
  Operand(std::integral auto integer)
      : content(static_cast<int64_t>(integer)) {}

private:
  friend class Expr;
  std::variant<Expr, double, int64_t> content;
};

Expr operator-(double left, const Expr &right);
Expr operator/(double left, const Expr &right);

Expr select(const Expr &condition, const Operand &ifTrue, const Expr &ifFalse);
Expr select(const Expr &condition, const Expr &ifTrue, double ifFalse);
/// Whether the integer `x` has any bit of `mask`.
Expr hasBits(const Expr &x, int64_t mask);

/// a * b + c, rounded once.
Expr fma(const Expr &a, const Operand &b, const Operand &c);
Expr abs(const Expr &x);
Expr sqrt(const Expr &x);
Expr copySign(const Expr &magnitude, const Expr &sign);
/// Negates `x` where the highest bit of the integer `bits` is set.
Expr flipSign(const Expr &x, const Expr &bits);

/// These keep NaN, and are one instruction on x86 for each bound.
Expr atMost(const Expr &x, double high);
Expr clamp(const Expr &x, double low, double high);

/// An integer that was rounded from a float.
struct Rounded {
  /// The integer, as a float.
  Expr value;
  /// An integer whose low bits are those of `value` plus the offset.
  Expr bits;
};

/// Rounds x * factor, which must be less than 2^22 in magnitude (2^51 for f64),
/// to the nearest integer. Unlike a conversion, it makes no poison of NaN.
Rounded roundProduct(const Expr &x, double factor, int offset);

/// A real number to twice the precision of a double.
struct Constant {
  double high, low;

  /// Splits the number so that `high` is exact in the type of `x`.
  Constant splitFor(const Expr &x) const;
};

inline constexpr Constant ln2{0.6931471805599453, 2.3190468138462996e-17};
inline constexpr Constant log2OfE{1.4426950408889634, 2.0355273740931033e-17};

/// The coefficients of a polynomial for each precision, lowest degree first.
///
/// All are minimax fits, by Remez exchange in 70 digits on 500 Chebyshev nodes,
/// weighted for the relative error of the function that they serve. They were
/// rounded one at a time from the lowest degree, refitting the rest each time.
/// Beside each stands that error, for f32 and then for f64.
struct Polynomial {
  std::vector<double> f32, f64;

  /// Evaluates by Horner's rule.
  Expr operator()(const Expr &x) const;
};

} // namespace suffuse::formula

#endif // SUFFUSE_LIB_EMIT_MATH_EXPR_H
