//===- Exponential.cpp - exp, and the functions built on it ---------------===//
//
// All write their argument as k ln 2 + r with |r| <= ln 2 / 2, take a
// polynomial of r, and build 2^k from its bits.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Math/Functions.h"

#include <cmath>

namespace suffuse::formula {
namespace {

/// (e^r - 1 - r) / r^2 for |r| <= 0.3469. The relative error of e^r - 1 is
/// 2^-25.1 in f32 and 2^-57.9 in f64.
const Polynomial expTail{
    {0.49999997, 0.16666627, 0.041667785, 0.008358577, 0.0013836602},
    {0.5, 0.16666666666666677, 0.041666666666666706, 0.008333333333320729,
     0.0013888888888870777, 0.00019841269891274145, 2.4801586995996357e-05,
     2.755723485623482e-06, 2.7557913753346186e-07, 2.5113924067269813e-08,
     2.0616828465108814e-09}};

/// (tanh h - h) / h^3 in h^2, for |h| <= 0.1734. Errors: 2^-32.5 and 2^-57.7.
const Polynomial tanhTail{{-0.33333322, 0.1333114, -0.052714504},
                          {-0.33333333333332477, 0.13333333332779415,
                           -0.05396825277464713, 0.021869370168103877,
                           -0.00885729045817666, 0.0034446110525660446}};

/// -ln(erfc x) / x - 1 on [0, 4] in f32 and on [0, 6] in f64. The relative
/// errors of erf are 2^-27.8 and 2^-55.3.
const Polynomial erfExponent{
    {0.12837917, 0.63661957, 0.102776304, -0.01914782, -0.00016951187,
     0.0016756876, -0.0006373709, 0.000118863616, -9.388218e-06},
    {0.12837916709551256,     0.6366197723675898,      0.10277260330135739,
     -0.01912844699381161,    -0.00020919484692516038, 0.0016962076262782143,
     -0.0005901322442580389,  2.5903930251381933e-05,  6.442176888049092e-05,
     -2.957791762932074e-05,  3.172700311736987e-06,   3.1297578246422017e-06,
     -2.0344986492664624e-06, 5.688306873490929e-07,   -1.0742615847994211e-08,
     -6.61472493936005e-08,   3.472593656851438e-08,   -1.0811315964728532e-08,
     2.368460628375456e-09,   -3.773355905163731e-10,  4.316545834417038e-11,
     -3.3762514126938485e-12, 1.6207874228606877e-13,  -3.605844060398294e-15}};

/// x = k ln 2 + r.
struct Reduced {
  Rounded k;
  Expr r;
};

Reduced reduce(const Expr &x, int offset) {
  Rounded k = roundProduct(x, log2OfE.high, offset);
  Constant step = ln2.splitFor(x);
  return {k, fma(k.value, -step.low, fma(k.value, -step.high, x))};
}

/// The power of two whose biased exponent is in the low bits of `bits`.
Expr powerOfTwo(const Expr &bits, int fractionBits) {
  return (bits << fractionBits).asFloat();
}

/// The largest |k| that `scaleExp` takes. It is far into overflow and
/// underflow.
int getMaxScale(const Expr &x) { return 2 * (x.getBias() - 1); }

/// 2^k e^r, where k was rounded with an offset of twice the bias.
Expr scaleExp(const Rounded &k, const Expr &r) {
  Expr power = fma(fma(expTail(r), r, 1), r, 1);
  // With 2^k in two halves, the last product overflows or rounds to a subnormal
  // just as the result should, and nothing needs a special case.
  Expr half = k.bits >> 1;
  Expr partial = power * powerOfTwo(half, r.getFractionBits());
  return partial * powerOfTwo(k.bits - half, r.getFractionBits());
}

Expr expm1OfReduced(const Expr &r) {
  Expr square = r * r;
  return fma(expTail(r), square, r);
}

} // namespace

Expr exp(const Expr &x) {
  double limit = getMaxScale(x) * ln2.high;
  auto [k, r] = reduce(clamp(x, -limit, limit), 2 * x.getBias());
  return scaleExp(k, r);
}

// One word of ln 2 is enough: its error grows with k, as 2^k shrinks.
Expr expOfNonPositive(const Expr &x) {
  double lowest = -x.getBias() * ln2.high;
  Expr clamped = select(x < lowest, lowest, x);
  Rounded k = roundProduct(clamped, log2OfE.high, x.getBias());
  Expr r = fma(k.value, -ln2.high, clamped);
  Expr power = fma(fma(expTail(r), r, 1), r, 1);
  return power * powerOfTwo(k.bits, x.getFractionBits());
}

Expr expOfDoubleWord(const DoubleWord &x) {
  double limit = getMaxScale(x.high) * ln2.high;
  Expr clamped = clamp(x.high, -limit, limit);
  auto [k, r] = reduce(clamped, 2 * clamped.getBias());
  return scaleExp(k, r + select(clamped == x.high, x.low, 0));
}

Expr exp2(const Expr &x) {
  Expr clamped = clamp(x, -getMaxScale(x), getMaxScale(x));
  Rounded k = roundProduct(clamped, 1, 2 * x.getBias());
  return scaleExp(k, (clamped - k.value) * ln2.high);
}

Expr expm1(const Expr &x) {
  int fractionBits = x.getFractionBits();
  // Past these bounds the result is -1 or overflows.
  Expr clamped =
      clamp(x, -(fractionBits + 4) * ln2.high, (x.getBias() + 1.25) * ln2.high);
  // Half of the result comes first, since 2^k overflows before e^x does.
  auto [k, r] = reduce(clamped, x.getBias() - 1);
  Expr halfScale = powerOfTwo(k.bits, fractionBits);
  Expr reduced = expm1OfReduced(r);
  Expr result = fma(halfScale, reduced, halfScale - 0.5) * 2;
  // Halving would round a subnormal, and the sum loses the sign of zero.
  return select(abs(x) < std::ldexp(0.25, -fractionBits), x, result);
}

// With |x| = k ln 2 / 2 + h, the addition theorem gives
//   tanh |x| = (a + b tanh h) / (b + a tanh h),  a = 2^k - 1,  b = 2^k + 1,
// which needs no separate formula near zero, where it is tanh h exactly.
Expr tanh(const Expr &x) {
  int fractionBits = x.getFractionBits();
  // At this bound a and b round to the same number, so the result is 1.
  Expr magnitude = atMost(abs(x), (fractionBits + 4) * ln2.high / 2);
  Rounded k = roundProduct(magnitude, 2 * log2OfE.high, x.getBias());
  // One word of ln 2 is enough: tanh flattens faster than k grows.
  Expr h = fma(k.value, -ln2.high / 2, magnitude);
  Expr square = h * h;
  Expr t = fma(tanhTail(square) * square, h, h);

  Expr scale = powerOfTwo(k.bits, fractionBits);
  Expr a = scale - 1;
  Expr b = scale + 1;
  Expr numerator = fma(b, t, a);
  return copySign(numerator / fma(a, t, b), x);
}

// erf x = 1 - e^-y, where y = -ln(erfc x) is smooth and nearly x^2. Computed as
// expm1 is, it stays accurate near zero, so one polynomial covers the range.
Expr erf(const Expr &x) {
  Expr magnitude = atMost(abs(x), x.getWidth() == 32 ? 4 : 6);
  Expr y = fma(erfExponent(magnitude), magnitude, magnitude);
  auto [k, r] = reduce(-y, x.getBias());
  Expr scale = powerOfTwo(k.bits, x.getFractionBits());
  Expr reduced = expm1OfReduced(r);
  return copySign(fma(scale, reduced, scale - 1), x);
}

} // namespace suffuse::formula
