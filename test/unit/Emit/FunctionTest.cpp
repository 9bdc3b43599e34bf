//===- FunctionTest.cpp - Elementary functions against libm ---------------===//
//
// The bounds here are those of docs/numerics.md.
//
//===----------------------------------------------------------------------===//

#include "test/unit/Emit/TestKernel.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

using namespace mlir;

namespace suffuse {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double maxAngle = 1e14;

struct Function {
  std::string name;
  long double (*reference)(long double);
  /// Precise enough for f32, and many times faster.
  double (*fastReference)(double);
  double f32Bound, f64Bound;
  /// The interval where the function does most of its changing.
  double low, high;
  /// The bounds do not cover finite arguments larger than this.
  double limit = infinity;
};

template <typename T>
T inverseRoot(T x) {
  return 1 / std::sqrt(x);
}

const Function functions[] = {
    {"exp", expl, exp, 1.1, 1.1, -750, 715},
    {"exp2", exp2l, exp2, 1.1, 1.1, -1080, 1030},
    {"expm1", expm1l, expm1, 2, 2, -45, 715},
    {"log", logl, log, 1.1, 1.1, 0, 4},
    {"log2", log2l, log2, 1.2, 1.2, 0, 4},
    {"log10", log10l, log10, 1.2, 1.2, 0, 4},
    {"log1p", log1pl, log1p, 1.1, 1.1, -1, 3},
    {"tanh", tanhl, tanh, 2.5, 2.7, -20, 20},
    {"erf", erfl, erf, 2.2, 2.2, -7, 7},
    {"sin", sinl, sin, 1.6, 1.6, -1000, 1000, maxAngle},
    {"cos", cosl, cos, 1.6, 1.6, -1000, 1000, maxAngle},
    {"tan", tanl, tan, 3.5, 3.5, -1000, 1000, maxAngle},
    {"rsqrt", inverseRoot, inverseRoot, 1.5, 1.5, 0, 4},
};

std::ostream &operator<<(std::ostream &stream, const Function &function) {
  return stream << function.name;
}

template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <typename T>
TestKernel compile(const std::string &name, int operandCount, int lanes) {
  Builder builder(&getTestContext());
  Type type = sizeof(T) == 4 ? builder.getF32Type() : builder.getF64Type();
  return TestKernel::ofOp("math." + name, type, operandCount, type, lanes);
}

/// The distance in units of the last place of `exact`. A wrong NaN, infinity or
/// sign is infinitely far, and so is anything but zero for an exact zero.
template <typename T, typename Exact>
double getUlpError(T actual, Exact exact) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) && std::isnan(actual) ? 0 : infinity;
  if (std::signbit(exact) != std::signbit(actual))
    return infinity;
  if (T rounded = exact; std::isinf(rounded) || exact == 0)
    return actual == rounded ? 0 : infinity;
  int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::scalbn(std::abs(actual - exact), Limits::digits - 1 - exponent);
}

/// The largest error seen, and where.
struct WorstCase {
  double error = 0, x = 0, y = 0;

  void add(const WorstCase &other) {
    if (other.error > error)
      *this = other;
  }

  void expectWithin(double bound) const {
    fmt::print("largest error: {:.3f} ulp\n", error);
    EXPECT_LE(error, bound) << fmt::format("at x = {:a}, y = {:a}", x, y);
  }
};

/// Values where some function changes its behaviour, and their neighbours.
template <typename T>
std::vector<T> getSpecialValues() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (T value : std::initializer_list<T>{0,
                                          0.5,
                                          1,
                                          2,
                                          3,
                                          10,
                                          Limits::denorm_min(),
                                          Limits::min(),
                                          Limits::epsilon(),
                                          1 / Limits::epsilon(),
                                          2 / Limits::epsilon(),
                                          Limits::max_exponent,
                                          std::log(Limits::max()),
                                          std::log(Limits::denorm_min()),
                                          std::log2(Limits::denorm_min()),
                                          std::numbers::pi_v<T> / 2,
                                          std::numbers::pi_v<T>,
                                          Limits::max(),
                                          Limits::infinity(),
                                          Limits::quiet_NaN()})
    for (T near : {std::nextafter(value, T{0}), value,
                   std::nextafter(value, Limits::infinity())})
      values.insert(values.end(), {near, -near});
  return values;
}

size_t getSampleCount() {
  const char *count = std::getenv("SUFFUSE_MATH_SAMPLES");
  return count ? std::stoull(count) : 40000;
}

/// Special values, any bit patterns, and the function's interval at all scales.
template <typename T>
std::vector<T> getArguments(const Function &function) {
  std::mt19937_64 random = getSeededGenerator();
  std::uniform_real_distribution<double> interval(function.low, function.high);
  std::vector<T> values = getSpecialValues<T>();
  for (size_t i = 0, count = getSampleCount(); i < count; i += 4) {
    values.push_back(std::bit_cast<T>(static_cast<Bits<T>>(random())));
    values.push_back(interval(random));
    for (int span : {12, 100}) {
      int exponent = static_cast<int>(random() % span) - span * 6 / 10;
      values.push_back(std::ldexp(interval(random), exponent));
    }
  }
  std::erase_if(values, [&](T x) {
    return std::isfinite(x) && std::abs(x) > function.limit;
  });
  return values;
}

/// Runs an op, and checks that the number of lanes does not change a bit.
template <typename T>
std::vector<T> evaluate(const std::string &name,
                        const std::vector<std::vector<T>> &operands) {
  auto run = [&](int lanes) {
    return compile<T>(name, operands.size(), lanes).template run<T>(operands);
  };
  auto isSame = [](T a, T b) {
    return std::bit_cast<Bits<T>>(a) == std::bit_cast<Bits<T>>(b) ||
           (std::isnan(a) && std::isnan(b));
  };
  std::vector<T> results = run(1);
  for (int lanes : {3, 16})
    EXPECT_TRUE(std::ranges::equal(results, run(lanes), isSame)) << lanes;
  return results;
}

template <typename T>
void checkFunction(const Function &function, double bound) {
  std::vector<T> x = getArguments<T>(function);
  std::vector<T> results = evaluate<T>(function.name, {x});
  WorstCase worst;
  for (size_t i = 0; i < x.size(); ++i)
    worst.add({getUlpError(results[i], function.reference(x[i])), x[i]});
  worst.expectWithin(bound);
}

class FunctionTest : public testing::TestWithParam<Function> {};

TEST_P(FunctionTest, F32) {
  checkFunction<float>(GetParam(), GetParam().f32Bound);
}

TEST_P(FunctionTest, F64) {
  checkFunction<double>(GetParam(), GetParam().f64Bound);
}

// Too slow for every run. Tries each f32 with a magnitude in [2^-8, 2^8).
TEST_P(FunctionTest, DISABLED_DenseF32) {
  const Function &function = GetParam();
  TestKernel kernel = compile<float>(function.name, 1, 16);
  std::vector<float> x(1 << 12);
  WorstCase worst;
  uint32_t bits = std::bit_cast<uint32_t>(0x1p-8f);
  while (std::bit_cast<float>(bits) < 0x1p8f) {
    for (size_t i = 0; i < x.size(); i += 2) {
      x[i] = std::bit_cast<float>(bits++);
      x[i + 1] = -x[i];
    }
    std::vector<float> results = kernel.run<float, float>({x});
    for (auto [value, result] : llvm::zip(x, results))
      worst.add({getUlpError(result, function.fastReference(value)), value});
  }
  worst.expectWithin(function.f32Bound);
}

INSTANTIATE_TEST_SUITE_P(, FunctionTest, testing::ValuesIn(functions),
                         testing::PrintToStringParamName());

template <typename T>
class EachPrecisionTest : public testing::Test {};
using Precisions = testing::Types<float, double>;
TYPED_TEST_SUITE(EachPrecisionTest, Precisions);

TYPED_TEST(EachPrecisionTest, Pow) {
  using T = TypeParam;
  std::vector<T> x, y;
  for (T base : getSpecialValues<T>())
    for (T exponent : getSpecialValues<T>()) {
      x.push_back(base);
      y.push_back(exponent);
    }

  // Exponents are chosen so that the results span the whole range of the type.
  std::mt19937_64 random = getSeededGenerator();
  double maxLog = -std::log(std::numeric_limits<T>::denorm_min());
  std::uniform_real_distribution<double> logOfResult(-maxLog, maxLog);
  std::uniform_real_distribution<T> nearOne(0.5, 2);
  for (size_t i = 0, count = getSampleCount(); i < count; ++i) {
    T base = i % 2 ? nearOne(random)
                   : std::bit_cast<T>(static_cast<Bits<T>>(random()));
    T exponent = logOfResult(random) / std::log(std::abs(base));
    x.push_back(i % 3 ? base : -base);
    y.push_back(i % 3 ? exponent : std::round(exponent));
  }

  std::vector<T> results = evaluate<T>("powf", {x, y});
  WorstCase worst;
  for (size_t i = 0; i < x.size(); ++i) {
    long double exact = powl(x[i], y[i]);
    worst.add({getUlpError(results[i], exact), x[i], y[i]});
  }
  worst.expectWithin(sizeof(T) == 4 ? 0.51 : 1.2);
}

TYPED_TEST(EachPrecisionTest, AnglesNearMultiplesOfHalfPi) {
  using T = TypeParam;
  std::vector<T> x;
  for (int64_t n = 1; n < maxAngle / 2; n += n / 1000 + 1)
    x.push_back(n * std::numbers::pi_v<long double> / 2);
  std::vector<T> sines = evaluate<T>("sin", {x});
  std::vector<T> cosines = evaluate<T>("cos", {x});
  WorstCase worst;
  for (size_t i = 0; i < x.size(); ++i) {
    worst.add({getUlpError(sines[i], sinl(x[i])), x[i]});
    worst.add({getUlpError(cosines[i], cosl(x[i])), x[i]});
  }
  worst.expectWithin(1.6);
}

TYPED_TEST(EachPrecisionTest, BoundedFunctionsStayBounded) {
  using T = TypeParam;
  std::vector<T> x = getArguments<T>({.low = -20, .high = 20});
  std::erase_if(x, [](T value) { return !std::isfinite(value); });
  for (const char *name : {"sin", "cos", "tanh", "erf"})
    for (T result : compile<T>(name, 1, 8).template run<T, T>({x}))
      ASSERT_LE(std::abs(result), 1) << name;
}

TYPED_TEST(EachPrecisionTest, RoundResultsAreExact) {
  using T = TypeParam;
  using Values = std::vector<T>;
  constexpr T inf = infinity;
  auto run = [](const char *name, const std::vector<Values> &operands) {
    return compile<T>(name, operands.size(), 1).template run<T>(operands);
  };
  EXPECT_EQ(run("exp", {{0, -inf, -1e4}}), (Values{1, 0, 0}));
  EXPECT_EQ(run("exp2", {{0, 10, -140}}), (Values{1, 1024, 0x1p-140}));
  EXPECT_EQ(run("expm1", {{-inf, -50}}), (Values{-1, -1}));
  EXPECT_EQ(run("log2", {{1, 1024, 0x1p-140}}), (Values{0, 10, -140}));
  EXPECT_EQ(run("log10", {{10, 100, 1e3, 1e4, 1e10}}),
            (Values{1, 2, 3, 4, 10}));
  EXPECT_EQ(run("tanh", {{inf, -inf, 25}}), (Values{1, -1, 1}));
  EXPECT_EQ(run("erf", {{inf, -inf, 7}}), (Values{1, -1, 1}));
  EXPECT_EQ(run("cos", {{0}}), (Values{1}));
  EXPECT_EQ(run("powf", {{2, -3, 10, 1e4, -1}, {10, 3, 2, 0.5, inf}}),
            (Values{1024, -27, 100, 100, 1}));
}

} // namespace
} // namespace suffuse
