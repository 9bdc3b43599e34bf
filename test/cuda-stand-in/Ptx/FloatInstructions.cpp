//===- FloatInstructions.cpp - Floating point and conversions -------------===//
//
// Values of every format are widened to double, which is exact, and results are
// rounded once on the way back. A double has more than twice the digits of a
// float, so a quotient or square root survives both roundings; sums are rounded
// to odd so that they do too.
//
//===----------------------------------------------------------------------===//

#include "test/cuda-stand-in/Core/Floats.h"
#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Warp.h"

#include <cfenv>

namespace suffuse::standin {
namespace {

using Reals = Lanes<double>;
using Words = Lanes<uint64_t>;

template <typename Result, typename T, typename Function>
Lanes<Result> mapLanes(const Lanes<T> &inputs, Function function) {
  Lanes<Result> results;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    results[lane] = function(inputs[lane]);
  return results;
}

float decodeF32(uint64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

bool isF16(Type type) {
  return type.kind == Type::Kind::Float && type.bits == 16;
}

double getSmallestNormal(Type type) {
  return type.bits == 64 ? 0x1p-1022 : isF16(type) ? 0x1p-14 : 0x1p-126;
}

/// In a conversion, .ftz concerns only the f32 side.
bool flushes(const Instruction &instruction, Type type) {
  return instruction.flushesSubnormals &&
         (type.bits == 32 || !instruction.mnemonic.starts_with("cvt"));
}

/// Clears the fraction wherever the exponent is zero.
Words flushSubnormals(const Words &words, Type type) {
  uint64_t magnitude = type.getMask() >> 1;
  unsigned fractionBits = type.bits == 64   ? 52
                          : type.bits == 32 ? 23
                          : isF16(type)     ? 10
                                            : 7;
  return mapLanes<uint64_t>(words, [&](uint64_t bits) {
    return (bits & magnitude) >> fractionBits ? bits : bits & ~magnitude;
  });
}

Reals decode(const Words &words, Type type) {
  if (type.bits == 64)
    return std::bit_cast<Reals>(words);
  if (type.bits == 32)
    return mapLanes<double>(words,
                            [](uint64_t bits) { return decodeF32(bits); });
  if (isF16(type))
    return mapLanes<double>(words,
                            [](uint64_t bits) { return decodeF16(bits); });
  return mapLanes<double>(words,
                          [](uint64_t bits) { return decodeBf16(bits); });
}

Words encode(const Reals &values, Type type) {
  if (type.bits == 64)
    return std::bit_cast<Words>(values);
  if (type.bits == 32)
    return mapLanes<uint64_t>(values, [](double x) { return encodeF32(x); });
  if (isF16(type))
    return mapLanes<uint64_t>(values, [](double x) { return encodeF16(x); });
  return mapLanes<uint64_t>(values, [](double x) { return encodeBf16(x); });
}

Reals readSource(const Warp &warp, const Instruction &instruction, size_t index,
                 unsigned element = 0) {
  const Operand &operand = instruction.operands[index];
  bool isFlushed = flushes(instruction, operand.type);
  if (element == 0 && !isFlushed)
    return decode(warp[operand], operand.type);
  Words words =
      mapLanes<uint64_t>(warp[operand], ElementReader(operand.type, element));
  return decode(isFlushed ? flushSubnormals(words, operand.type) : words,
                operand.type);
}

/// Writes the result, given a function that computes each of its elements.
template <typename Compute>
void writeResult(Warp &warp, const Instruction &instruction, LaneMask mask,
                 Compute compute) {
  const Operand &result = instruction.operands[0];
  Words packed = {};
  for (unsigned element = 0; element < result.type.elements; ++element) {
    Reals values = compute(element);
    if (instruction.saturates)
      values = mapLanes<double>(
          values, [](double x) { return x > 0 ? std::min(x, 1.0) : 0; });
    if (instruction.clampsNegatives)
      values =
          mapLanes<double>(values, [](double x) { return x <= 0 ? 0 : x; });
    Words words = encode(values, result.type);
    if (flushes(instruction, result.type))
      words = flushSubnormals(words, result.type);
    for (unsigned lane = 0; lane < warpSize; ++lane)
      packed[lane] |= words[lane] << element * result.type.bits;
  }
  warp.write(result, packed, mask);
}

/// Runs `Inner` in the instruction's rounding mode. The call is opaque so that
/// no arithmetic moves across the change of mode.
template <Handler Inner>
void withRounding(Warp &warp, const Instruction &instruction, LaneMask mask) {
  if (instruction.rounding == Rounding::Nearest)
    return Inner(warp, instruction, mask);
  constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  volatile Handler opaque = Inner;
  std::fesetround(modes[static_cast<int>(instruction.rounding)]);
  opaque(warp, instruction, mask);
  std::fesetround(FE_TONEAREST);
}

template <typename... Args>
constexpr auto getSourceIndices(double (*)(Args...)) {
  return std::index_sequence_for<Args...>();
}

template <auto Function>
void applyInCurrentMode(Warp &warp, const Instruction &instruction,
                        LaneMask mask) {
  auto compute = [&]<size_t... I>(unsigned element, std::index_sequence<I...>) {
    std::array<Reals, sizeof...(I)> sources = {
        readSource(warp, instruction, I + 1, element)...};
    Reals results;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      results[lane] = Function(sources[I][lane]...);
    return results;
  };
  writeResult(warp, instruction, mask, [&](unsigned element) {
    return compute(element, getSourceIndices(Function));
  });
}

template <auto Function>
constexpr Handler apply = withRounding<applyInCurrentMode<Function>>;

/// The bulk of most kernels: f32 arithmetic with no modifier needs no widening.
template <auto Function, size_t... I>
void applyToPlainF32(Warp &warp, const Instruction &instruction,
                     LaneMask mask) {
  std::array sources = {warp[instruction.operands[I]].data()...};
  Words results;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    results[lane] = encodeF32(Function(decodeF32(sources[I - 1][lane])...));
  warp.write(instruction.operands[0], results, mask);
}

template <typename T>
T add(T a, T b) {
  return a + b;
}
template <typename T>
T subtract(T a, T b) {
  return a - b;
}
template <typename T>
T multiply(T a, T b) {
  return a * b;
}
template <typename T>
T multiplyAdd(T a, T b, T c) {
  return std::fma(a, b, c);
}

/// For sources narrower than double, whose product is exact. Only rounding to
/// nearest needs this: two roundings in one direction are as good as one.
double multiplyAddToOdd(double a, double b, double c) {
  double product = a * b;
  double sum = product + c;
  double share = sum - product;
  double error = (product - (sum - share)) + (c - share);
  auto bits = std::bit_cast<uint64_t>(sum);
  if (error < 0 || error > 0)
    bits = (bits - ((error < 0) != (sum < 0))) | 1;
  return std::bit_cast<double>(bits);
}

double copy(double a) { return a; }
double divide(double a, double b) { return a / b; }
double reciprocal(double a) { return 1 / a; }
double squareRoot(double a) { return std::sqrt(a); }
double reciprocalRoot(double a) { return 1 / std::sqrt(a); }
double powerOfTwo(double a) { return std::exp2(a); }
double logarithm(double a) { return std::log2(a); }
double sine(double a) { return std::sin(a); }
double cosine(double a) { return std::cos(a); }
double hyperbolicTangent(double a) { return std::tanh(a); }

/// The hardware multiplies by a reciprocal, which vanishes for a huge divisor.
double divideApproximately(double a, double b) {
  return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
}

/// Negative zero is the smaller zero.
template <bool IsMaximum, bool PropagatesNan>
double extremum(double a, double b) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) == PropagatesNan ? a : b;
  bool isLess = a < b || (a == b && std::signbit(a));
  return isLess == IsMaximum ? b : a;
}

template <bool IsMaximum, bool PropagatesNan>
double extremumOfThree(double a, double b, double c) {
  return extremum<IsMaximum, PropagatesNan>(
      extremum<IsMaximum, PropagatesNan>(a, b), c);
}

double negate(double a) { return -a; }
double absolute(double a) { return std::abs(a); }

/// Works on bits, as it keeps the payload of a NaN.
void copySign(Warp &warp, const Instruction &instruction, LaneMask mask) {
  const std::vector<Operand> &operands = instruction.operands;
  uint64_t sign = uint64_t{1} << (operands[0].type.bits - 1);
  Words results;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    results[lane] =
        (warp[operands[1]][lane] & sign) | (warp[operands[2]][lane] & ~sign);
  warp.write(operands[0], results, mask);
}

Words compareElement(const Warp &warp, const Instruction &instruction,
                     unsigned element) {
  Reals left = readSource(warp, instruction, 1, element);
  Reals right = readSource(warp, instruction, 2, element);
  Words results;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    double a = left[lane], b = right[lane];
    uint64_t outcome = a < b    ? Less
                       : a > b  ? Greater
                       : a == b ? Equal
                                : Unordered;
    results[lane] = (outcome & instruction.comparison) != 0;
  }
  return results;
}

void compare(Warp &warp, const Instruction &instruction, LaneMask mask) {
  warp.write(instruction.operands[0], compareElement(warp, instruction, 0),
             mask);
  if (instruction.secondResult)
    warp.write(*instruction.secondResult, compareElement(warp, instruction, 1),
               mask);
}

enum FloatClass { Zero = 1, Subnormal = 2, Normal = 4, Infinite = 8, Nan = 16 };

template <unsigned Classes>
void testClass(Warp &warp, const Instruction &instruction, LaneMask mask) {
  double smallestNormal = getSmallestNormal(instruction.operands[1].type);
  auto isMember = [&](double x) {
    FloatClass found = std::isnan(x)                  ? Nan
                       : std::isinf(x)                ? Infinite
                       : x == 0                       ? Zero
                       : std::abs(x) < smallestNormal ? Subnormal
                                                      : Normal;
    return (found & Classes) != 0;
  };
  warp.write(instruction.operands[0],
             mapLanes<uint64_t>(readSource(warp, instruction, 1), isMember),
             mask);
}

Reals readRoundedToInteger(const Warp &warp, const Instruction &instruction) {
  Reals values = readSource(warp, instruction, 1);
  switch (instruction.rounding) {
  case Rounding::Zero:
    return mapLanes<double>(values, [](double x) { return std::trunc(x); });
  case Rounding::Down:
    return mapLanes<double>(values, [](double x) { return std::floor(x); });
  case Rounding::Up:
    return mapLanes<double>(values, [](double x) { return std::ceil(x); });
  default:
    return mapLanes<double>(values, [](double x) { return std::nearbyint(x); });
  }
}

void roundToInteger(Warp &warp, const Instruction &instruction, LaneMask mask) {
  writeResult(warp, instruction, mask, [&](unsigned) {
    return readRoundedToInteger(warp, instruction);
  });
}

void convertToInteger(Warp &warp, const Instruction &instruction,
                      LaneMask mask) {
  Type to = instruction.operands[0].type, from = instruction.operands[1].type;
  uint64_t highest = to.getMask() >> to.isSigned();
  double limit = std::ldexp(1.0, to.bits - to.isSigned());
  double lowest = to.isSigned() ? -limit : 0;
  // NaN gives zero only if neither side has 64 bits.
  uint64_t fromNan = to.bits == 64 || from.bits == 64
                         ? ElementReader(to)(uint64_t{1} << (to.bits - 1))
                         : 0;
  auto convert = [&](double x) -> uint64_t {
    if (std::isnan(x))
      return fromNan;
    if (x >= limit)
      return highest;
    if (x < 0)
      return static_cast<int64_t>(std::max(x, lowest));
    return static_cast<uint64_t>(x);
  };
  warp.write(
      instruction.operands[0],
      mapLanes<uint64_t>(readRoundedToInteger(warp, instruction), convert),
      mask);
}

void convertFromInteger(Warp &warp, const Instruction &instruction,
                        LaneMask mask) {
  const Operand &source = instruction.operands[1];
  ElementReader read(source.type);
  bool roundsAgain = instruction.operands[0].type.bits < 64;
  auto convert = [&](uint64_t bits) -> double {
    uint64_t value = read(bits);
    bool isNegative = source.type.isSigned() && static_cast<int64_t>(value) < 0;
    // Rounding to odd first makes the double exact.
    if (roundsAgain && (isNegative ? -value : value) >> 53 && value & 0x7ff)
      value = (value & ~uint64_t{0x7ff}) | 0x800;
    if (isNegative || value >> 63 == 0)
      return static_cast<int64_t>(value);
    return 2 *
           static_cast<double>(static_cast<int64_t>(value >> 1 | (value & 1)));
  };
  writeResult(warp, instruction, mask, [&](unsigned) {
    return mapLanes<double>(warp[source], convert);
  });
}

/// The first source goes to the upper half.
void convertPair(Warp &warp, const Instruction &instruction, LaneMask mask) {
  writeResult(warp, instruction, mask, [&](unsigned element) {
    return readSource(warp, instruction, 2 - element);
  });
}

/// The first match wins, so special cases come before the general form.
constexpr InstructionForm forms[] = {
    {"add.[rn].f32", "ttt", applyToPlainF32<add<float>, 1, 2>},
    {"add.[ROUND].[ftz].[sat].FLOAT|HALVES|f32x2", "ttt", apply<add<double>>},
    {"add.[ROUND].[sat].f32.HALF", "tst", apply<add<double>>},
    {"sub.[rn].f32", "ttt", applyToPlainF32<subtract<float>, 1, 2>},
    {"sub.[ROUND].[ftz].[sat].FLOAT|HALVES|f32x2", "ttt",
     apply<subtract<double>>},
    {"sub.[ROUND].[sat].f32.HALF", "tst", apply<subtract<double>>},
    {"mul.[rn].f32", "ttt", applyToPlainF32<multiply<float>, 1, 2>},
    {"mul.[ROUND].[ftz].[sat].FLOAT|HALVES|f32x2", "ttt",
     apply<multiply<double>>},
    {"fma|mad.rn.f32", "tttt", applyToPlainF32<multiplyAdd<float>, 1, 2, 3>},
    {"fma.rn.[ftz].[sat|relu].HALVES", "tttt", apply<multiplyAddToOdd>},
    {"fma|mad.rn.[ftz].[sat].f32|f32x2", "tttt", apply<multiplyAddToOdd>},
    {"fma.rn.[sat].f32.HALF", "tsst", apply<multiplyAddToOdd>},
    {"fma|mad.ROUND.[ftz].[sat].f32|f32x2|f64", "tttt",
     apply<multiplyAdd<double>>},
    {"fma.ROUND.[sat].f32.HALF", "tsst", apply<multiplyAdd<double>>},
    {"div.ROUND|full.[ftz].f32|f64", "ttt", apply<divide>},
    {"div.approx.[ftz].f32", "ttt", apply<divideApproximately>},
    {"rcp.ROUND|approx.[ftz].f32|f64", "tt", apply<reciprocal>},
    {"sqrt.ROUND|approx.[ftz].f32|f64", "tt", apply<squareRoot>},
    {"rsqrt.approx.[ftz].f32|f64", "tt", apply<reciprocalRoot>},
    {"ex2.approx.[ftz].f32|HALVES", "tt", apply<powerOfTwo>},
    {"lg2.approx.[ftz].f32", "tt", apply<logarithm>},
    {"sin.approx.[ftz].f32", "tt", apply<sine>},
    {"cos.approx.[ftz].f32", "tt", apply<cosine>},
    {"tanh.approx.f32|HALVES", "tt", apply<hyperbolicTangent>},

    {"neg.[ftz].FLOAT|HALVES", "tt", apply<negate>},
    {"abs.[ftz].FLOAT|HALVES", "tt", apply<absolute>},
    {"copysign.f32|f64", "ttt", copySign},
    {"min.[ftz].FLOAT|HALVES", "ttt", apply<extremum<false, false>>},
    {"max.[ftz].FLOAT|HALVES", "ttt", apply<extremum<true, false>>},
    {"min.[ftz].NaN.f32|HALVES", "ttt", apply<extremum<false, true>>},
    {"max.[ftz].NaN.f32|HALVES", "ttt", apply<extremum<true, true>>},
    {"min.[ftz].f32", "tttt", apply<extremumOfThree<false, false>>},
    {"max.[ftz].f32", "tttt", apply<extremumOfThree<true, false>>},
    {"min.[ftz].NaN.f32", "tttt", apply<extremumOfThree<false, true>>},
    {"max.[ftz].NaN.f32", "tttt", apply<extremumOfThree<true, true>>},

    {"setp.FLOATORDER.[ftz].FLOAT", "ptt", compare},
    {"setp.FLOATORDER.[ftz].f16x2|bf16x2", "p|tt", compare},
    {"testp.finite.f32|f64", "pt", testClass<Zero | Subnormal | Normal>},
    {"testp.infinite.f32|f64", "pt", testClass<Infinite>},
    {"testp.number.f32|f64", "pt",
     testClass<Zero | Subnormal | Normal | Infinite>},
    {"testp.notanumber.f32|f64", "pt", testClass<Nan>},
    {"testp.normal.f32|f64", "pt", testClass<Zero | Normal>},
    {"testp.subnormal.f32|f64", "pt", testClass<Subnormal>},

    {"cvt.[ROUND].[ftz].[sat|relu].FLOAT.FLOAT", "ts", apply<copy>},
    {"cvt.rn|rz.[relu].f16x2|bf16x2.f32", "tss", withRounding<convertPair>},
    {"cvt.INTROUND.[ftz].[sat].FLOAT.FLOAT", "ts", roundToInteger},
    {"cvt.INTROUND.[ftz].[sat].ANYINT.FLOAT", "ts", convertToInteger},
    {"cvt.ROUND.[ftz].[sat].FLOAT.ANYINT", "ts",
     withRounding<convertFromInteger>},
};

} // namespace

std::span<const InstructionForm> getFloatForms() { return forms; }

} // namespace suffuse::standin
