//===- Floats.h - The narrow floating-point formats -----------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_FLOATS_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_FLOATS_H

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace suffuse::standin {

inline float decodeF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

inline float decodeBf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline float decodeE4M3(uint8_t bits) {
  int exponent = bits >> 3 & 15, fraction = bits & 7;
  float magnitude = exponent == 0 ? std::ldexp(float(fraction), -9)
                                  : std::ldexp(8.0F + fraction, exponent - 10);
  return (bits & 0x7f) == 0x7f ? NAN : bits & 0x80 ? -magnitude : magnitude;
}

/// Rounds once, in the current mode, to `fractionBits` after the leading one,
/// and to fewer below 2^minExponent.
inline double roundToPrecision(double value, int fractionBits,
                               int minExponent) {
  int64_t exponent = std::bit_cast<uint64_t>(value) >> 52 & 0x7ff;
  exponent = std::clamp<int64_t>(exponent, 1023 + minExponent, 1023 + 128);
  // Adding this pushes exactly the unwanted bits out of a double.
  double shifter = std::copysign(
      std::bit_cast<double>((exponent + 52 - fractionBits) << 52), value);
  return std::copysign(value + shifter - shifter, value);
}

/// The encoders give the one NaN that the hardware produces.
inline uint16_t encodeF16(double value) {
  auto rounded = static_cast<float>(roundToPrecision(value, 10, -14));
  auto bits = std::bit_cast<uint16_t>(static_cast<_Float16>(rounded));
  return std::isnan(value) ? 0x7fff : bits;
}

inline uint16_t encodeBf16(double value) {
  auto rounded = static_cast<float>(roundToPrecision(value, 7, -126));
  return std::isnan(value) ? 0x7fff : std::bit_cast<uint32_t>(rounded) >> 16;
}

inline uint32_t encodeF32(float value) {
  return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
}

inline float roundToTf32(float value) {
  return static_cast<float>(roundToPrecision(value, 10, -126));
}

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_FLOATS_H
