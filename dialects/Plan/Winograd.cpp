//===- Winograd.cpp - The transforms of Winograd's method -----------------===//

#include "dialects/Plan/Winograd.h"

#include <cmath>

using namespace suffuse;
using graph::GraphBuilder;
using plan::Winograd;

/// Six points are 0, these with both signs, and infinity. Their errors are a
/// fifth of those of 1 and 2, and their squares are exact in f32.
static constexpr std::array<double, 2> magnitudes = {0.6875, 1.5};
static constexpr std::array<double, 2> squares = {
    magnitudes[0] * magnitudes[0], magnitudes[1] * magnitudes[1]};

/// x * factor + y, rounded once.
static Value addScaled(GraphBuilder &b, Value x, double factor, Value y) {
  return b.create<math::FmaOp>(x, b.constant(factor, x), y);
}

/// Each is the inputs times the coefficients of the polynomial whose roots are
/// the other points.
Winograd::Values Winograd::transformInputs(GraphBuilder &b,
                                           ArrayRef<Value> x) const {
  if (points == 4)
    return {b.sub(x[0], x[2]), b.add(x[1], x[2]), b.sub(x[2], x[1]),
            b.sub(x[1], x[3])};
  auto withRoots = [&](size_t pair, size_t first) {
    return addScaled(b, x[first], -squares[pair], x[first + 2]);
  };
  Values odd = {withRoots(1, 1), withRoots(0, 1)};
  Values even = {withRoots(1, 2), withRoots(0, 2)};
  Values result = {addScaled(b, withRoots(1, 0), -squares[0], even[0])};
  for (auto [pair, magnitude] : llvm::enumerate(magnitudes))
    for (double point : {magnitude, -magnitude})
      result.push_back(addScaled(b, odd[pair], point, even[pair]));
  result.push_back(addScaled(b, odd[0], -squares[0], withRoots(1, 3)));
  return result;
}

/// Each is the value at its point of the polynomial with these coefficients.
Winograd::Values Winograd::transformTaps(GraphBuilder &b,
                                         ArrayRef<Value> x) const {
  if (points == 4) {
    Value ends = b.add(x[0], x[2]);
    ends = b.mul(ends, b.constant(0.5, ends));
    return {x[0], addScaled(b, x[1], 0.5, ends), addScaled(b, x[1], -0.5, ends),
            x[2]};
  }
  Values result = {x.front()};
  for (auto [magnitude, square] : llvm::zip(magnitudes, squares)) {
    Value even = taps == 3 ? addScaled(b, x[2], square, x[0]) : x[0];
    for (double point : {magnitude, -magnitude})
      result.push_back(addScaled(b, x[1], point, even));
  }
  result.push_back(x.back());
  return result;
}

/// Result i weighs each sum by its point to the power i. With six points it
/// also divides by Lagrange's denominators, which the taps have been spared.
Winograd::Values Winograd::transformSums(GraphBuilder &b,
                                         ArrayRef<Value> x) const {
  if (points == 4)
    return {b.add(b.add(x[0], x[1]), x[2]), b.sub(b.sub(x[1], x[2]), x[3])};
  Values even = {b.add(x[1], x[2]), b.add(x[3], x[4])};
  Values odd = {b.sub(x[1], x[2]), b.sub(x[3], x[4])};
  Values result;
  for (int64_t i = 0; i < getSide(); ++i) {
    Value total = i + 1 == getSide() ? x[5] : Value();
    auto add = [&](Value term, double weight) {
      total = total ? addScaled(b, term, weight, total)
                    : b.mul(term, b.constant(weight, term));
    };
    if (i == 0)
      add(x[0], 1 / (squares[0] * squares[1]));
    for (size_t pair : {0, 1})
      add((i % 2 ? odd : even)[pair],
          std::pow(magnitudes[pair], i) /
              (2 * squares[pair] * (squares[pair] - squares[1 - pair])));
    result.push_back(total);
  }
  return result;
}
