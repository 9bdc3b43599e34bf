//===- LibraryCallTest.cpp - Matmul and convolution, against plain loops --===//

#include "lib/Bundle/Processor.h"
#include "test/unit/Runtime/TestSupport.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <numeric>

using namespace suffuse;
using namespace suffuse::runtime;
using enum fb::Space;

/// Two to a word, and NaN in what is left of the last.
static Floats packAsBf16(const Floats &values) {
  std::vector<uint16_t> halves;
  for (float value : values)
    halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  halves.resize(halves.size() + halves.size() % 2, 0x7fc0);
  return copyAs<float>(halves);
}

namespace {
/// A one-rank bundle whose operands are small whole numbers, so that every sum
/// is exact in any order. Its result is in f32.
class Problem {
public:
  explicit Problem(int seed, fb::DType type = fb::DType::F32)
      : random(seed), type(type) {}

  int64_t draw(int64_t low, int64_t high) {
    return runtime::draw(random, low, high);
  }

  int64_t pick(const Shape &choices) {
    return choices[draw(0, std::ssize(choices) - 1)];
  }

  Shape drawMatrixOrder() {
    return draw(0, 1) ? Shape{0, 1, 2} : Shape{0, 2, 1};
  }

  /// A constant if `isConstant`, otherwise an input. It may be misaligned.
  BufferPtr addOperand(const Shape &shape, const Shape &order, Floats &values,
                       bool isConstant = false) {
    values.resize(countElements(shape));
    for (float &value : values)
      value = draw(-4, 4);
    Floats stored(draw(0, 1) * draw(0, 4));
    int64_t offset = std::ssize(stored) * getElementSize(type);
    stored.insert(stored.end(), values.begin(), values.end());
    if (type == fb::DType::BF16)
      stored = packAsBf16(stored);
    BufferPtr buffer;
    if (isConstant) {
      buffer = makeBuffer(Constant, bundle.constants.size(), shape, order);
      bundle.constants.push_back(std::make_unique<fb::BlobT>(
          fb::BlobT{.bytes = copyAs<uint8_t>(stored)}));
    } else {
      buffer = makeBuffer(Input, inputs.size(), shape, order);
      TestBundle::addPort(bundle.inputs, "x",
                          Sharding::replicated(Shape{std::ssize(stored)}));
      inputs.push_back(stored);
    }
    buffer->offset = offset;
    buffer->dtype = type;
    return buffer;
  }

  Floats run(fb::LibraryCallT action, int64_t threads) {
    TestBundle::addPort(bundle.outputs, "y",
                        Sharding::replicated(action.outputs[0]->shape));
    // The result goes by way of the arena, where it too may be misaligned.
    BufferPtr output = std::move(action.outputs[0]);
    fb::BufferT result = *output;
    result.space = Arena;
    result.offset = draw(0, 1) * draw(0, 4) * sizeof(float);
    action.outputs[0] = std::make_unique<fb::BufferT>(result);
    fb::ProgramT &code = *bundle.programs[0];
    code.arena_bytes = result.offset + getSpanBytes(result);
    append(code.call, std::move(action));
    appendCopy(code.call, std::make_unique<fb::BufferT>(result),
               std::move(output));
    Program program = bundle.load(threads);
    return runOnce(program, inputs);
  }

private:
  std::mt19937 random;
  fb::DType type;
  TestBundle bundle;
  std::vector<Floats> inputs;
};
} // namespace

/// `sizes` are the batch, the rows, the columns and the terms.
static void expectAgreement(Problem &problem, const Shape &sizes,
                            const Shape &lhsOrder, bool hasBias,
                            int64_t threads) {
  int64_t batch = sizes[0], m = sizes[1], n = sizes[2], k = sizes[3];
  Floats lhs, rhs, bias, expected;
  bool isPrepared = problem.draw(0, 1);
  BufferPtr first = problem.addOperand({batch, m, k}, lhsOrder, lhs);
  BufferPtr second = problem.addOperand(
      {batch, k, n}, problem.drawMatrixOrder(), rhs, isPrepared);
  fb::LibraryCallT call =
      makeProduct(fb::CallKind::Matmul, std::move(first), std::move(second),
                  hasBias ? problem.addOperand({n}, {}, bias) : nullptr,
                  makeBuffer(Output, 0, {batch, m, n}), isPrepared);
  Matmul matmul(call);
  const Shape &left = matmul.lhs->strides, &right = matmul.rhs[0]->strides;
  SCOPED_TRACE(fmt::format("{}, strides {} and {}, {} threads",
                           fmt::join(sizes, "x"), fmt::join(left, ","),
                           fmt::join(right, ","), threads));

  forEachIndex({batch, m, n}, [&](const Shape &at) {
    float &sum = expected.emplace_back(hasBias ? bias[at[2]] : 0);
    for (int64_t i = 0; i < k; ++i)
      sum += lhs[at[0] * left[0] + at[1] * left[1] + i * left[2]] *
             rhs[at[0] * right[0] + i * right[1] + at[2] * right[2]];
  });
  EXPECT_TRUE(problem.run(std::move(call), threads) == expected);
}

TEST(LibraryCall, MatmulAgreesWithLoops) {
  for (int seed = 0; seed < 200; ++seed) {
    Problem problem(seed);
    Shape choices = {1, 1, 2, 7, 16, 33, 64, 70, 130};
    Shape sizes = {problem.draw(1, 3), problem.pick(choices),
                   problem.pick(choices), problem.pick(choices)};
    Shape order = problem.drawMatrixOrder();
    SCOPED_TRACE(seed);
    expectAgreement(problem, sizes, order, sizes[0] == 1 && seed % 2 == 0,
                    1 + seed % 3);
  }
}

// As in linear attention. oneDNN would share such sums among its threads.
TEST(LibraryCall, ABatchOfTransposedMatricesMayHaveLongSums) {
  Problem few(0), many(1);
  expectAgreement(few, {2, 33, 2, 4096}, {0, 2, 1}, false, 3);
  expectAgreement(many, {2, 16, 77, 4096}, {0, 2, 1}, false, 8);
}

static Floats convolve(const Conv &conv, const Floats &input,
                       const Floats &filter, const Floats &bias) {
  const Shape &inputShape = conv.input->shape, &taps = conv.filter->shape;
  int64_t outPerGroup = taps[0] / (inputShape[1] / taps[1]);
  Shape window(taps.begin() + 2, taps.end());
  const Shape &filterStrides = conv.filter->strides;
  Shape tapStrides(filterStrides.begin() + 2, filterStrides.end());
  Floats result(countElements(conv.result->shape));
  forEachIndex(conv.result->shape, [&](const Shape &at) {
    float sum = bias.empty() ? 0 : bias[at[1]];
    Shape from = at;
    from[1] = at[1] / outPerGroup * taps[1];
    forEachIndex(window, [&](const Shape &tap) {
      for (size_t i = 0; i < tap.size(); ++i) {
        from[i + 2] = at[i + 2] * conv.strides[i] + tap[i] * conv.dilations[i] -
                      conv.padLow[i];
        if (from[i + 2] < 0 || from[i + 2] >= inputShape[i + 2])
          return;
      }
      int64_t start = getOffset(from, conv.input->strides);
      int64_t first = at[1] * filterStrides[0] + getOffset(tap, tapStrides);
      for (int64_t channel = 0; channel < taps[1]; ++channel)
        sum +=
            input[start + channel] * filter[first + channel * filterStrides[1]];
    });
    result[getOffset(at, conv.result->strides)] = sum;
  });
  return result;
}

static void expectAgreement(Problem &problem, const ConvWindow &conv,
                            const Shape &input, const Shape &filter,
                            const Shape &result) {
  Shape channelsLast(input.size());
  std::iota(channelsLast.begin() + 1, channelsLast.end(), 2);
  channelsLast.back() = 1;
  SCOPED_TRACE(fmt::format(
      "input {}, filter {}, strides {}, dilations {}, pads {} and {}",
      fmt::join(input, "x"), fmt::join(filter, "x"),
      fmt::join(conv.strides, ","), fmt::join(conv.dilations, ","),
      fmt::join(conv.padLow, ","), fmt::join(conv.padHigh, ",")));

  Floats inputValues, filterValues, bias;
  bool isPrepared = problem.draw(0, 1);
  BufferPtr inputBuffer = problem.addOperand(input, channelsLast, inputValues);
  BufferPtr filterBuffer =
      problem.addOperand(filter, isTestingCuda() ? channelsLast : Shape(),
                         filterValues, isPrepared);
  fb::LibraryCallT call = makeConv(
      std::move(inputBuffer), std::move(filterBuffer),
      problem.draw(0, 1) ? problem.addOperand({filter[0]}, {}, bias) : nullptr,
      makeBuffer(Output, 0, result, channelsLast), conv, isPrepared);
  Floats expected = convolve(Conv(call), inputValues, filterValues, bias);
  EXPECT_TRUE(problem.run(std::move(call), problem.draw(1, 3)) == expected);
}

// Thin shards lead to windows that are mostly, or even wholly, padding.
static void compareConvolutions(fb::DType type, int count,
                                const Shape &groupCounts, const Shape &widths) {
  for (int seed = 0; seed < count; ++seed) {
    Problem problem(seed, type);
    int64_t groups = problem.pick(groupCounts), batch = problem.draw(1, 2);
    Shape channels(widths.begin(), widths.end() - (groups == 1 ? 0 : 2));
    int64_t in = problem.pick(channels), out = problem.pick(channels);
    Shape input = {batch, in * groups}, filter = {out * groups, in},
          result = {batch, out * groups};
    ConvWindow conv;
    int64_t spatialCount = problem.pick({1, 2, 2, 2, 3});
    for (int64_t i = 0; i < spatialCount; ++i) {
      bool isPlain = type == fb::DType::BF16;
      int64_t taps = problem.pick({1, 2, 3, 3}),
              stride = isPlain ? 1 : problem.draw(1, 2),
              dilation = isPlain ? 1 : problem.pick({1, 1, 2, 4});
      int64_t reach = (taps - 1) * dilation + 1;
      int64_t size = problem.draw(1, spatialCount == 3 ? 4 : 20);
      int64_t low = problem.draw(0, reach);
      int64_t high =
          std::max(problem.draw(1 - stride, reach), reach - size - low);
      if (isTestingCuda())
        low = high = std::max(low, high);
      input.push_back(size);
      filter.push_back(taps);
      result.push_back((size + low + high - reach) / stride + 1);
      conv.strides.push_back(stride);
      conv.dilations.push_back(dilation);
      conv.padLow.push_back(low);
      conv.padHigh.push_back(high);
    }
    SCOPED_TRACE(seed);
    expectAgreement(problem, conv, input, filter, result);
  }
}

TEST(LibraryCall, ConvolutionAgreesWithLoops) {
  compareConvolutions(fb::DType::F32, 400, {1, 1, 1, 2, 8},
                      {1, 1, 3, 16, 32, 48});
}

// Transposed convolutions lead to these, for which oneDNN has code of its own.
TEST(LibraryCall, ConvolutionMayBeLargerThanItsInput) {
  forEachIndex({3, 3, 3, 4}, [seed = 0](const Shape &at) mutable {
    Problem problem(seed++);
    int64_t size = Shape{1, 2, 5}[at[0]], taps = Shape{2, 3, 5}[at[1]];
    int64_t pad = taps + Shape{-1, 0, 30}[at[2]];
    int64_t extent = size + 2 * pad - taps + 1;
    int64_t in = at[3] % 2 ? 17 : 2, out = at[3] / 2 ? 20 : 4;
    ConvWindow conv;
    conv.strides = conv.dilations = {1, 1};
    conv.padLow = conv.padHigh = {pad, pad};
    expectAgreement(problem, conv, {1, in, size, size}, {out, in, taps, taps},
                    {1, out, extent, extent});
  });
}

TEST(LibraryCall, ADilatedWindowMayHoldOnlyPadding) {
  if (isTestingCuda())
    GTEST_SKIP() << "cuDNN gets only even padding";
  Problem wide(0), thin(1);
  expectAgreement(wide, {{2, 1}, {1, 2}, {3, 2}, {0, 6}}, {2, 32, 5, 15},
                  {64, 32, 3, 7}, {2, 64, 3, 11});
  expectAgreement(thin, {{2, 1}, {1, 2}, {0, 3}, {5, 5}}, {2, 3, 19, 13},
                  {64, 3, 4, 7}, {2, 64, 11, 9});
}

namespace {
/// What the compiler sends to oneDNN for AMX.
class Bf16LibraryCall : public testing::Test {
  void SetUp() override {
    if (failsWith(
            [] {
              checkProcessor("x86_64", std::vector<std::string>{"avx512f"});
            },
            "another"))
      GTEST_SKIP() << "oneDNN has no bf16 for this processor";
  }
};
} // namespace

TEST_F(Bf16LibraryCall, MatmulAgreesWithLoops) {
  for (int seed = 0; seed < 60; ++seed) {
    Problem problem(seed, fb::DType::BF16);
    Shape sizes = {problem.draw(1, 2), problem.draw(16, 130),
                   16 * problem.draw(1, 7),
                   seed % 10 == 0 ? 4096 : 32 * problem.draw(1, 7)};
    Shape order = problem.drawMatrixOrder();
    SCOPED_TRACE(seed);
    // From 16 threads on, oneDNN splits long sums.
    expectAgreement(problem, sizes, order, false,
                    seed % 4 == 0 ? 16 : 1 + seed % 3);
  }
}

TEST_F(Bf16LibraryCall, ConvolutionAgreesWithLoops) {
  compareConvolutions(fb::DType::BF16, 150, {1}, {32, 64, 96});
}
