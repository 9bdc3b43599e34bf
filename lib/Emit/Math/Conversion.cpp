//===- Conversion.cpp - Conversions that need no runtime library ----------===//
//
// Most processors have no instruction that rounds to bf16, or from f64 to f16,
// and none for fp8.
//
// A conversion that takes several steps rounds to odd in all but the last: it
// truncates, and sets the lowest bit if anything was lost. The last step then
// sees a tie only where the original was one.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Math/Functions.h"

using namespace mlir;

namespace suffuse::formula {
namespace {

Expr widenBF16(const Expr &x) {
  return (x.asBits().toInteger(32) << 16).asFloat();
}

Expr roundToBF16(const Expr &x) {
  constexpr int quietBit = 0x400000;
  Expr bits = x.asBits();
  // A tie carries into the upper half only if that half is odd.
  Expr rounded = ((bits >> 16) & 1) + bits + 0x7fff;
  Expr quiet = bits | quietBit;
  Expr upperHalf = select(x == x, rounded, quiet) >> 16;
  return upperHalf.toInteger(16).cast<arith::BitcastOp>(
      x.getBuilder().getBF16Type());
}

/// By way of f16, whose conversion takes subnormals at full speed.
Expr widenFloat8(const Expr &x) {
  Type f16 = x.getBuilder().getF16Type();
  Expr bits = x.asBits().toInteger(16);
  if (isa<Float8E5M2Type>(x.getElementType()))
    return (bits << 8).cast<arith::BitcastOp>(f16).toFloat(32);
  Expr magnitude = bits & 0x7f;
  Expr shifted = select(magnitude == 0x7f, 0x7e00, magnitude << 7);
  Expr half = shifted | ((bits & 0x80) << 8);
  return half.cast<arith::BitcastOp>(f16).toFloat(32) * 256.0;
}

/// What is too large becomes NaN, as that type has no infinity.
Expr roundToE4M3(const Expr &x) {
  // Adding this leaves multiples of the least subnormal, 2^-9.
  constexpr double shifter = 0x1p14;
  Expr magnitude = abs(x);
  Expr bits = magnitude.asBits();
  Expr subnormal = (magnitude + shifter).asBits() & 0xf;
  Expr rounded = (((bits >> 20) & 1) + bits + (0x7ffff - (120 << 23))) >> 20;
  Expr normal = rounded.apply<arith::MinUIOp>(0x7f);
  Expr code = select(magnitude < 0x1p-6, subnormal, normal);
  code = code | ((x.asBits() >> 24) & 0x80);
  return code.toInteger(8).cast<arith::BitcastOp>(
      x.getBuilder().getType<Float8E4M3FNType>());
}

Expr roundToOddF32(const Expr &x) {
  Expr nearest = x.toFloat(32);
  Expr magnitude = abs(x);
  Expr roundedMagnitude = abs(nearest).toFloat(64);
  Expr bits = nearest.asBits();
  Expr truncated = bits - (roundedMagnitude > magnitude).toInteger(32);
  Expr isInexact = roundedMagnitude != magnitude;
  return (truncated | isInexact.toInteger(32)).asFloat();
}

/// Rounds an i64 to odd where f64 could not hold it.
Expr roundToOdd53Bits(const Expr &x, bool isSigned) {
  constexpr int64_t limit = int64_t{1} << 53;
  constexpr int64_t lowBits = 0x7ff;
  Expr odd = (((x & lowBits) + lowBits) | x) & ~lowBits;
  Expr fits = isSigned
                  ? (x + limit).compare(arith::CmpIPredicate::ult, 2 * limit)
                  : x.compare(arith::CmpIPredicate::ult, limit);
  return select(fits, x, odd);
}

} // namespace

Expr convertFloat(const Expr &x, Type elementType) {
  Type source = x.getElementType();
  if (source == elementType)
    return x;
  if (source.isBF16())
    return convertFloat(widenBF16(x), elementType);
  if (source.isFloat(8))
    return convertFloat(widenFloat8(x), elementType);
  if (source.isF16())
    return convertFloat(x.toFloat(32), elementType);
  if (int width = elementType.getIntOrFloatBitWidth(); width >= 32)
    return x.toFloat(width);

  Expr single = source.isF64() ? roundToOddF32(x) : x;
  if (isa<Float8E4M3FNType>(elementType))
    return roundToE4M3(single);
  return elementType.isBF16() ? roundToBF16(single)
                              : single.cast<arith::TruncFOp>(elementType);
}

Expr convertIntegerToBF16(const Expr &x, bool isSigned) {
  OpBuilder &builder = x.getBuilder();
  Type exactType =
      x.getWidth() <= 24 ? builder.getF32Type() : builder.getF64Type();
  Expr integer = x.getWidth() > 53 ? roundToOdd53Bits(x, isSigned) : x;
  Expr real = isSigned ? integer.cast<arith::SIToFPOp>(exactType)
                       : integer.cast<arith::UIToFPOp>(exactType);
  return convertFloat(real, builder.getBF16Type());
}

} // namespace suffuse::formula
