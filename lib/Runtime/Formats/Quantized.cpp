//===- Quantized.cpp - Between floats and scaled 8-bit numbers ------------===//

#include "lib/Runtime/Formats/Quantized.h"

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Support/Fail.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace suffuse::runtime {

constexpr int64_t blockLength = 4096;

namespace {
template <int FractionBits>
struct Float8 {
  static constexpr int bias = (1 << (6 - FractionBits)) - 1;
  /// E4M3 has no infinity, and numbers in its place.
  static constexpr uint32_t largest = FractionBits == 3 ? 0x7e : 0x7b;
  static constexpr uint32_t notANumber = 0x7f;

  static float decode(uint32_t bits) {
    uint32_t code = bits & 0x7f;
    int exponent = std::max<int>(code >> FractionBits, 1);
    float value = std::ldexp(float(code - ((exponent - 1) << FractionBits)),
                             exponent - bias - FractionBits);
    if (code > largest)
      value = code == 0x7c ? INFINITY : NAN;
    return bits & 0x80 ? -value : value;
  }

  static uint8_t encode(float value) {
    constexpr int dropped = 23 - FractionBits;
    constexpr float leastNormal = 2.0F / (1 << bias);
    // Adding this leaves multiples of the least subnormal.
    constexpr float shifter = leastNormal * (1 << dropped);
    float magnitude = std::abs(value);
    auto bits = std::bit_cast<uint32_t>(magnitude);
    uint32_t rounded = bits + (bits >> dropped & 1) + (1 << (dropped - 1)) - 1;
    uint32_t code = magnitude < leastNormal
                        ? std::bit_cast<uint32_t>(magnitude + shifter) & 0xf
                        : (rounded - ((127 - bias) << 23)) >> dropped;
    uint32_t special = magnitude == INFINITY ? largest + 1 : notANumber;
    return (code > largest ? special : code) |
           (std::bit_cast<uint32_t>(value) >> 24 & 0x80);
  }
};
using E4M3 = Float8<3>;
using E5M2 = Float8<2>;
} // namespace

static float getLargest(fb::DType dtype) {
  if (dtype == fb::DType::I8)
    return 127;
  return dtype == fb::DType::F8_E4M3 ? E4M3::decode(E4M3::largest)
                                     : E5M2::decode(E5M2::largest);
}

template <typename Format>
static void decodeFloat8(const std::byte *source, std::span<float> target) {
  static const std::array<float, 256> table = [] {
    std::array<float, 256> values{};
    for (uint32_t bits = 0; bits < values.size(); ++bits)
      values[bits] = Format::decode(bits);
    return values;
  }();
  std::transform(source, source + target.size(), target.begin(),
                 [](std::byte bits) { return table[uint8_t(bits)]; });
}

static void decode(TensorView source, std::span<float> target) {
  const std::byte *bytes = source.bytes.data();
  switch (source.dtype) {
  case fb::DType::I8:
    std::ranges::transform(source.bytes, target.begin(),
                           [](std::byte bits) { return int8_t(bits); });
    return;
  case fb::DType::F8_E4M3:
    return decodeFloat8<E4M3>(bytes, target);
  case fb::DType::F8_E5M2:
    return decodeFloat8<E5M2>(bytes, target);
  case fb::DType::BF16:
    for (size_t i = 0; i < target.size(); ++i) {
      uint16_t bits = 0;
      std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
      target[i] = std::bit_cast<float>(uint32_t{bits} << 16);
    }
    return;
  case fb::DType::F32:
    std::memcpy(target.data(), bytes, target.size_bytes());
    return;
  default:
    std::memcpy(
        target.data(),
        convertFloats(source.bytes, source.dtype, fb::DType::F32).data(),
        target.size_bytes());
  }
}

static void encode(std::span<const float> values, fb::DType dtype,
                   std::byte *target) {
  if (!isQuantized(dtype)) {
    std::ranges::copy(
        convertFloats(std::as_bytes(values), fb::DType::F32, dtype), target);
    return;
  }
  auto *codes = reinterpret_cast<uint8_t *>(target);
  if (dtype == fb::DType::I8) {
    // Adding this rounds to an integer in the low bits. A NaN's scale is one
    // too.
    std::ranges::transform(values, codes, [](float value) {
      return std::bit_cast<uint32_t>(value + 0x1.8p23F);
    });
    return;
  }
  if (dtype == fb::DType::F8_E4M3)
    std::ranges::transform(values, codes, E4M3::encode);
  else
    std::ranges::transform(values, codes, E5M2::encode);
  for (size_t i = 0; i < values.size(); ++i)
    if ((codes[i] & 0x7f) == 0x7f && std::isfinite(values[i]))
      fail("the value {:g} is too large for {}", values[i], getName(dtype));
}

/// Calls `visit` with the elements of a block that share a scale, and its
/// index.
static void forEachRun(std::span<float> block, int64_t first,
                       const Scales &scales, auto visit) {
  int64_t channel = first / scales.run % std::ssize(scales.factors);
  for (int64_t left = scales.run - first % scales.run; !block.empty();
       left = scales.run) {
    std::span<float> run = block.first(std::min(left, std::ssize(block)));
    visit(run, channel);
    block = block.subspan(run.size());
    channel = channel + 1 == std::ssize(scales.factors) ? 0 : channel + 1;
  }
}

/// Calls `visit` with the numbers that each block stands for, and where it
/// starts.
static void forEachBlock(const ScaledView &source, auto visit) {
  std::array<float, blockLength> numbers{};
  int64_t size = getElementSize(source.dtype);
  int64_t count = std::ssize(source.bytes) / size;
  for (int64_t first = 0; first < count; first += blockLength) {
    std::span<float> block(numbers.data(),
                           std::min(blockLength, count - first));
    decode(
        {source.dtype, source.bytes.subspan(first * size, block.size() * size)},
        block);
    forEachRun(block, first, source.scales,
               [&](std::span<float> run, int64_t channel) {
                 for (float factor = source.scales.factors[channel];
                      float &x : run)
                   x *= factor;
               });
    visit(block, first);
  }
}

Scales findScales(const ScaledView &source, fb::DType dtype, int64_t count,
                  int64_t run) {
  Scales scales{std::vector<float>(count), run};
  // Compared by their bits, a NaN is the largest magnitude.
  std::vector<int32_t> largest(count);
  forEachBlock(source, [&](std::span<float> block, int64_t first) {
    forEachRun(
        block, first, scales, [&](std::span<float> values, int64_t channel) {
          int32_t most = largest[channel];
          for (float value : values)
            most = std::max(most, std::bit_cast<int32_t>(std::abs(value)));
          largest[channel] = most;
        });
  });
  std::ranges::transform(largest, scales.factors.begin(), [&](int32_t bits) {
    return std::max(std::bit_cast<float>(bits) / getLargest(dtype), FLT_MIN);
  });
  return scales;
}

void convertScaled(const ScaledView &source, fb::DType dtype,
                   const Scales &scales, std::byte *target) {
  forEachBlock(source, [&](std::span<float> block, int64_t first) {
    forEachRun(block, first, scales,
               [&](std::span<float> run, int64_t channel) {
                 for (float factor = scales.factors[channel]; float &x : run)
                   x /= factor;
               });
    encode(block, dtype, target + first * getElementSize(dtype));
  });
}

} // namespace suffuse::runtime
