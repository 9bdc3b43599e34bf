//===- Logarithm.cpp - Logarithms -----------------------------------------===//
//
// All write x as 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). With
// s = f / (2 + f), ln(1 + f) = 2 atanh s = 2 s + 2/3 s^3 + s^5 P(s^2).
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Math/Functions.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace suffuse::formula {
namespace {

constexpr Constant twoThirds{0.6666666666666666, 3.700743415417188e-17};
constexpr Constant log10OfE{0.4342944819032518, 1.098319650216765e-17};
constexpr Constant log10Of2{0.3010299956639812, -2.8037281277851704e-18};

/// P above, for |s| <= 0.1716. The relative error of the logarithm is 2^-29.2
/// in f32, and 2^-66.3 in f64, as pow needs.
const Polynomial atanhTail{{0.3998841, 0.2962248},
                           {0.4000000000000226, 0.28571428570096974,
                            0.22222222520387633, 0.18181784326169598,
                            0.1538675923672784, 0.13256772865544705,
                            0.13196750307059002}};

/// x = 2^k (1 + f), exactly.
struct Factored {
  Expr k, f;
};

Factored reduceNormal(const Expr &x) {
  int fractionBits = x.getFractionBits();
  Expr bits = x.asBits();
  Expr distance = bits - x.materialize(std::numbers::sqrt2 / 2).asBits();
  Expr k = distance.apply<arith::ShRSIOp>(fractionBits);
  // AVX2 converts only 32-bit integers.
  return {k.toInteger(32).cast<arith::SIToFPOp>(x.getElementType()),
          (bits - (k << fractionBits)).asFloat() - 1};
}

Factored reduce(const Expr &x) {
  int shift = x.getFractionBits();
  Expr isSubnormal = x < std::ldexp(2, -x.getBias());
  auto [k, f] = reduceNormal(select(isSubnormal, x * std::ldexp(1, shift), x));
  return {select(isSubnormal, k - shift, k), f};
}

/// ln(1 + f) - f. As 2 s = f - s f, the rounding of s touches only this term.
Expr getTail(const Expr &f) {
  Expr s = f / (f + 2);
  Expr square = s * s;
  Expr series = fma(atanhTail(square), square, twoThirds.high);
  return s * fma(series, square, -f);
}

/// k ln 2 + f + tail.
Expr assemble(const Factored &x, const Expr &tail) {
  Constant step = ln2.splitFor(tail);
  return fma(x.k, step.high, x.f + fma(x.k, step.low, tail));
}

/// `result` where x is positive and finite, and elsewhere its logarithm.
Expr withSpecialCases(const Expr &x, const Expr &result) {
  Expr ofPositive = select(x < infinity, result, x);
  Expr ofNonZero = select(x < 0, notANumber, ofPositive);
  return select(x == 0, -infinity, ofNonZero);
}

/// The logarithm to a base, given those of 2 and of e.
Expr logToBase(const Expr &x, Constant ofTwo, Constant ofE) {
  ofTwo = ofTwo.splitFor(x);
  ofE = ofE.splitFor(x);
  auto [k, f] = reduce(x);
  Expr low = fma(f, ofE.low, k * ofTwo.low);
  Expr fraction = fma(f, ofE.high, fma(getTail(f), ofE.high, low));
  return withSpecialCases(x, fma(k, ofTwo.high, fraction));
}

} // namespace

Expr log(const Expr &x) {
  Factored reduced = reduce(x);
  return withSpecialCases(x, assemble(reduced, getTail(reduced.f)));
}

Expr logOfNormal(const Expr &x) {
  Factored reduced = reduceNormal(x);
  return assemble(reduced, getTail(reduced.f));
}

DoubleWord logAsDoubleWord(const Expr &x) {
  auto [k, f] = reduce(x);
  DoubleWord divisor = DoubleWord::sum(x.materialize(2), f);
  Expr s = f / divisor.high;
  Expr negated = -s;
  Expr remainder = fma(negated, divisor.low, fma(negated, divisor.high, f));
  DoubleWord square = DoubleWord::product(s, s);
  // What rounding took from s, times the slope 2 / (1 - s^2).
  Expr low = remainder / (fma(square.high, -0.5, 0.5) * divisor.high);

  // term = s^3 (2/3 + s^2 P(s^2)).
  DoubleWord cube = DoubleWord::product(square.high, s);
  Expr tail = fma(atanhTail(square.high), square.high, twoThirds.low);
  DoubleWord series = DoubleWord::sum(x.materialize(twoThirds.high), tail);
  DoubleWord term = DoubleWord::product(cube.high, series.high);
  low = fma(cube.high, series.low, low + term.low);
  low = fma(fma(square.low, s, cube.low), series.high, low);

  DoubleWord whole = DoubleWord::product(k, ln2.high);
  DoubleWord partial = DoubleWord::sum(whole.high, s * 2);
  DoubleWord total = DoubleWord::sum(partial.high, term.high);
  low = fma(k, ln2.low, low) + whole.low + partial.low + total.low;
  return {withSpecialCases(x, total.high), low};
}

Expr log2(const Expr &x) { return logToBase(x, {1, 0}, log2OfE); }

Expr log10(const Expr &x) { return logToBase(x, log10Of2, log10OfE); }

Expr log1p(const Expr &x) {
  Expr sum = x + 1;
  // What rounding took from the sum, times the slope of the logarithm.
  Expr correction = (x - (sum - 1)) / sum;
  Factored reduced = reduceNormal(sum);
  Expr result =
      withSpecialCases(sum, assemble(reduced, getTail(reduced.f) + correction));
  return select(x == 0, x, result);
}

} // namespace suffuse::formula
