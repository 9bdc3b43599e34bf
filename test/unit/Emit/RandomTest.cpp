//===- RandomTest.cpp - Noise against its definition ----------------------===//

#include "lib/Emit/Math/Functions.h"
#include "lib/Emit/Math/Math.h"
#include "test/unit/Emit/TestKernel.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

using namespace mlir;

namespace suffuse {
namespace {

using Block = std::array<uint32_t, 4>;
template <typename T>
using Columns = std::vector<std::vector<T>>;

/// Takes four columns of counter and two of key.
std::vector<Block> runPhilox(const Columns<uint32_t> &operands, int lanes) {
  std::vector<Block> blocks(operands.front().size());
  for (int word = 0; word < 4; ++word) {
    TestKernel kernel(
        IntegerType::get(&getTestContext(), 32), 6, lanes,
        [&](OpBuilder &builder, Location loc, ValueRange x) {
          auto wide = [&](int i) {
            return formula::Expr(builder, loc, x[i]).toInteger(64);
          };
          return formula::philox({wide(0), wide(1), wide(2), wide(3)},
                                 {wide(4), wide(5)})[word]
              .getValue();
        });
    std::vector<uint32_t> words = kernel.run<uint32_t>(operands);
    for (size_t i = 0; i < blocks.size(); ++i)
      blocks[i][word] = words[i];
  }
  return blocks;
}

/// Takes columns of seed, sample, step, stream and element.
std::vector<float> draw(bool normal, const Columns<uint64_t> &operands,
                        int lanes) {
  TestKernel kernel(IntegerType::get(&getTestContext(), 64), 5, lanes,
                    [&](OpBuilder &builder, Location loc, ValueRange x) {
                      return buildRandom(builder, loc, normal,
                                         {x[0], x[1], x[2], x[3], x[4]});
                    });
  return kernel.run<float>(operands);
}

/// The block that each draw takes its words from.
std::vector<Block> getBlocks(const Columns<uint64_t> &operands) {
  Columns<uint32_t> words(6);
  for (size_t i = 0; i < operands.front().size(); ++i) {
    uint64_t seed = operands[0][i];
    uint64_t row[] = {operands[4][i] / 4, operands[1][i], operands[2][i],
                      operands[3][i],     seed,           seed >> 32};
    for (auto [column, value] : llvm::zip(words, row))
      column.push_back(value);
  }
  return runPhilox(words, 8);
}

Columns<uint64_t> getArbitraryOperands() {
  std::mt19937_64 random = getSeededGenerator();
  Columns<uint64_t> operands(5, std::vector<uint64_t>(200000));
  for (std::vector<uint64_t> &column : operands)
    std::ranges::generate(column, std::ref(random));
  return operands;
}

/// The first `count` elements of one sample.
Columns<uint64_t> getSequence(size_t count) {
  Columns<uint64_t> operands;
  for (uint64_t value : {42, 1, 2, 3, 0})
    operands.emplace_back(count, value);
  std::iota(operands.back().begin(), operands.back().end(), 0);
  return operands;
}

double getExactNormal(const Block &block, uint64_t element) {
  uint32_t radiusWord = block[element & 2];
  uint32_t phase = block[(element & 2) + 1];
  double uniform = (static_cast<float>(radiusWord) + 0.5f) * 0x1p-32f;
  long double angle = std::numbers::pi_v<long double> * phase * 0x1p-31;
  return std::sqrt(-2 * std::log(uniform)) *
         (element % 2 ? std::sin(angle) : std::cos(angle));
}

// The vectors are those of Random123 by D. E. Shaw Research
// (tests/kat_vectors).
TEST(RandomTest, PhiloxGivesTheKnownAnswers) {
  Columns<uint32_t> operands = {
      {0, 0xffffffff, 0x243f6a88}, {0, 0xffffffff, 0x85a308d3},
      {0, 0xffffffff, 0x13198a2e}, {0, 0xffffffff, 0x03707344},
      {0, 0xffffffff, 0xa4093822}, {0, 0xffffffff, 0x299f31d0}};
  std::vector<Block> expected = {
      {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
      {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
      {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}};
  EXPECT_EQ(runPhilox(operands, 1), expected);
  EXPECT_EQ(runPhilox(operands, 16), expected);
}

TEST(RandomTest, UniformIsTheTop24Bits) {
  Columns<uint64_t> operands = getArbitraryOperands();
  std::vector<Block> blocks = getBlocks(operands);
  std::vector<float> draws = draw(/*normal=*/false, operands, 16);
  for (auto [block, element, value] : llvm::zip(blocks, operands[4], draws))
    ASSERT_EQ(value, (block[element % 4] >> 8) * 0x1p-24);
}

TEST(RandomTest, NormalFollowsBoxMuller) {
  Columns<uint64_t> operands = getArbitraryOperands();
  std::vector<Block> blocks = getBlocks(operands);
  std::vector<float> draws = draw(/*normal=*/true, operands, 16);
  double worst = 0;
  for (auto [block, element, value] : llvm::zip(blocks, operands[4], draws))
    worst =
        std::max(worst, std::abs(value / getExactNormal(block, element) - 1));
  fmt::print("largest relative error: {:.3g}\n", worst);
  EXPECT_LE(worst, 3e-7);
}

TEST(RandomTest, LanesDoNotChangeTheBits) {
  Columns<uint64_t> operands = getArbitraryOperands();
  for (bool normal : {false, true}) {
    std::vector<float> scalars = draw(normal, operands, 1);
    for (int lanes : {3, 16})
      EXPECT_EQ(draw(normal, operands, lanes), scalars);
  }
}

// A seed must keep giving the same sample, on every machine and in every build.
TEST(RandomTest, NormalKeepsItsBits) {
  uint64_t checksum = 0;
  for (float value : draw(/*normal=*/true, getSequence(4096), 16))
    checksum = checksum * 31 + llvm::bit_cast<uint32_t>(value);
  EXPECT_EQ(checksum, 16870860509588795480U);
}

TEST(RandomTest, NormalHasTheRightMoments) {
  constexpr size_t count = 1 << 20;
  std::array<double, 4> moments = {};
  for (double value : draw(/*normal=*/true, getSequence(count), 16)) {
    double power = 1;
    for (double &moment : moments) {
      power *= value;
      moment += power / count;
    }
  }
  // The tolerances are four standard errors.
  EXPECT_NEAR(moments[0], 0, 0.004);
  EXPECT_NEAR(moments[1], 1, 0.006);
  EXPECT_NEAR(moments[2], 0, 0.016);
  EXPECT_NEAR(moments[3], 3, 0.04);
}

} // namespace
} // namespace suffuse
