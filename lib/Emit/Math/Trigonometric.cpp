//===- Trigonometric.cpp - Sine, cosine and tangent -----------------------===//
//
// |x| = n pi/2 + r is solved in f64 whatever the type of x, with 160 bits of
// pi. That is accurate up to 1e14. Larger arguments give the functions of some
// other angle.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Math/Functions.h"

#include <numbers>

using namespace mlir;

namespace suffuse::formula {
namespace {

constexpr double halfPiWords[] = {1.5707963267948966, 6.123233995736766e-17,
                                  -1.4973849048591698e-33};

/// A little over pi/4, since n comes from a rounded 2/pi.
constexpr double maxRemainder = 0.8;

/// (sin r - r) / r^3 in r^2, for |r| <= 0.8. Errors: 2^-27.8 and 2^-57.6.
const Polynomial sinTail{{-0.16666654, 0.008332098, -0.00019506023},
                         {-0.16666666666666624, 0.008333333333320323,
                          -0.00019841269828063841, 2.755731306798078e-06,
                          -2.5050658040738768e-08, 1.5890881800403832e-10}};

/// (cos r - 1) / r^2 in r^2, for |r| <= 0.8. Errors: 2^-32.6 and 2^-63.5.
const Polynomial cosTail{{-0.5, 0.04166664, -0.001388713, 2.441208e-05},
                         {-0.5, 0.041666666666666574, -0.0013888888888869766,
                          2.4801587286779082e-05, -2.75573135765991e-07,
                          2.087561850897458e-09, -1.1354257777203221e-11}};

/// sin(pi t) / t - 3 in t^2, for |t| <= 1/2, in f32 alone. Error: 2^-27.4.
/// Noise depends on every bit of these.
const Polynomial sinPiTail{
    {0.14159264, -5.16771, 2.5500724, -0.59825796, 0.07758972}, {}};

/// The angle n pi/2 + r.
struct Angle {
  /// An integer with the low bits of n.
  Expr quadrant;
  Expr sinR, cosR;
};

/// The angle |x| + quarterTurns * pi/2.
Angle reduceAngle(const Expr &x, int quarterTurns) {
  Expr wide = abs(x).toFloat(64);
  Rounded n = roundProduct(wide, 2 * std::numbers::inv_pi, quarterTurns);
  for (double word : halfPiWords)
    wide = fma(n.value, -word, wide);
  Expr r = clamp(wide.toFloat(x.getWidth()), -maxRemainder, maxRemainder);
  Expr square = r * r;
  return {n.bits.toInteger(x.getWidth()), fma(sinTail(square) * square, r, r),
          fma(cosTail(square), square, 1)};
}

Expr sinOf(const Angle &angle) {
  Expr value = select(hasBits(angle.quadrant, 1), angle.cosR, angle.sinR);
  return flipSign(value, angle.quadrant << (value.getWidth() - 2));
}

} // namespace

Expr sin(const Expr &x) {
  Expr ofMagnitude = sinOf(reduceAngle(x, 0));
  return flipSign(ofMagnitude, x.asBits());
}

Expr cos(const Expr &x) { return sinOf(reduceAngle(x, 1)); }

Expr tan(const Expr &x) {
  auto [quadrant, sinR, cosR] = reduceAngle(x, 0);
  Expr isOdd = hasBits(quadrant, 1);
  Expr numerator = select(isOdd, -cosR, sinR);
  Expr ofMagnitude = numerator / select(isOdd, sinR, cosR);
  return flipSign(ofMagnitude, x.asBits());
}

Expr sinOfPhase(const Expr &phase) {
  // Dropping the top bit leaves the distance t from the nearest half turn.
  Type f32 = phase.getBuilder().getF32Type();
  Expr t = (phase << 1).cast<arith::SIToFPOp>(f32) * 0x1p-32;
  Expr value = fma(t, 3, sinPiTail(t * t) * t);
  return flipSign(value, phase + (1 << 30));
}

} // namespace suffuse::formula
