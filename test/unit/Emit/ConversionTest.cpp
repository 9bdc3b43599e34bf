//===- ConversionTest.cpp - Narrow floats against APFloat -----------------===//

#include "test/unit/Emit/TestKernel.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>

using namespace mlir;

namespace suffuse {
namespace {

constexpr auto nearest = APFloat::rmNearestTiesToEven;

class ConversionTest : public testing::Test {
protected:
  Builder builder{&getTestContext()};
  FloatType bf16 = builder.getBF16Type();
  FloatType f16 = builder.getF16Type();
  FloatType f32 = builder.getF32Type();
  FloatType f64 = builder.getF64Type();
};

APFloat fromBits(FloatType type, uint64_t bits) {
  return {type.getFloatSemantics(), APInt(type.getWidth(), bits)};
}

APFloat convert(APFloat value, FloatType type) {
  bool losesInfo = false;
  value.convert(type.getFloatSemantics(), nearest, &losesInfo);
  return value;
}

std::vector<uint16_t> getAll16BitPatterns() {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  return patterns;
}

/// Each value of `narrow` and each tie between two, with their neighbours in T.
/// That covers zeros, subnormals, overflow, and NaNs with only low bits set.
template <typename T, typename Bits>
std::vector<Bits> getRoundingCases(FloatType narrow) {
  auto widen = [&](uint16_t bits) {
    return fromBits(narrow, bits).convertToDouble();
  };
  std::vector<Bits> cases;
  for (uint16_t bits : getAll16BitPatterns()) {
    double value = widen(bits);
    double next = widen(bits + 1);
    double gap = std::isinf(next) ? value - widen(bits - 1) : next - value;
    for (double centre : {value, value + gap / 2})
      for (int distance : {-1, 0, 1})
        cases.push_back(std::bit_cast<Bits>(static_cast<T>(centre)) + distance);
  }
  cases.push_back(std::bit_cast<Bits>(std::numeric_limits<T>::max()));
  return cases;
}

/// Compares an op with `expect`, on bit patterns. All NaNs count as equal.
template <typename ResultBits, typename Bits, typename Expect>
void checkOp(StringRef name, Type source, FloatType target,
             const std::vector<Bits> &cases, const Expect &expect) {
  for (int lanes : {1, 16}) {
    auto results = TestKernel::ofOp(name, source, 1, target, lanes)
                       .run<ResultBits, Bits>({cases});
    for (auto [bits, result] : llvm::zip(cases, results)) {
      APFloat expected = expect(bits);
      APFloat actual = fromBits(target, result);
      ASSERT_TRUE(expected.isNaN() ? actual.isNaN()
                                   : actual.bitwiseIsEqual(expected))
          << fmt::format("{:#x} gives {:#x}", bits, result);
    }
  }
}

template <typename ResultBits, typename Bits>
void checkCast(FloatType source, FloatType target,
               const std::vector<Bits> &cases) {
  checkOp<ResultBits>(
      sizeof(ResultBits) > sizeof(Bits) ? "arith.extf" : "arith.truncf", source,
      target, cases,
      [&](Bits bits) { return convert(fromBits(source, bits), target); });
}

/// Tries the integers at and beside ties, at every magnitude.
template <typename Bits>
void checkIntegers(FloatType target) {
  constexpr int width = sizeof(Bits) * 8;
  std::vector<Bits> cases;
  for (int shift = 0; shift < width; ++shift)
    for (uint64_t leading : {1, 0x101, 0x103, 0x1ff})
      for (int distance : {-1, 0, 1}) {
        Bits value = (leading << shift) + distance;
        cases.insert(cases.end(), {value, static_cast<Bits>(-value)});
      }
  for (bool isSigned : {false, true})
    checkOp<uint16_t>(isSigned ? "arith.sitofp" : "arith.uitofp",
                      IntegerType::get(target.getContext(), width), target,
                      cases, [&](Bits bits) {
                        APFloat value(target.getFloatSemantics());
                        value.convertFromAPInt(APInt(width, bits), isSigned,
                                               nearest);
                        return value;
                      });
}

TEST_F(ConversionTest, WidensEveryBF16) {
  checkCast<uint32_t>(bf16, f32, getAll16BitPatterns());
  checkCast<uint64_t>(bf16, f64, getAll16BitPatterns());
}

TEST_F(ConversionTest, RoundsF32ToBF16) {
  checkCast<uint16_t>(f32, bf16, getRoundingCases<float, uint32_t>(bf16));
}

TEST_F(ConversionTest, RoundsF64Once) {
  for (FloatType narrow : {bf16, f16})
    checkCast<uint16_t>(f64, narrow,
                        getRoundingCases<double, uint64_t>(narrow));
}

TEST_F(ConversionTest, RoundsIntegersOnce) {
  checkIntegers<uint16_t>(bf16);
  checkIntegers<uint32_t>(bf16);
  checkIntegers<uint64_t>(bf16);
}

TEST_F(ConversionTest, NarrowFunctionsComputeInF32) {
  TestKernel wide = TestKernel::ofOp("math.exp", f32, 1, f32, 1);
  for (FloatType narrow : {bf16, f16})
    checkOp<uint16_t>("math.exp", narrow, narrow, getAll16BitPatterns(),
                      [&](uint16_t bits) {
                        float x = fromBits(narrow, bits).convertToFloat();
                        float result = wide.run<float, float>({{x}}).front();
                        return convert(APFloat(result), narrow);
                      });
}

} // namespace
} // namespace suffuse
