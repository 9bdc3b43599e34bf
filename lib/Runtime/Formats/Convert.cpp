//===- Convert.cpp - Between floating-point types, on the host ------------===//

#include "lib/Runtime/Formats/Convert.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace suffuse::runtime {

constexpr double maxF16 = 65504;

/// For exponents in the normal range of a double.
static double getPowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

namespace {
/// A 16-bit float with the layout and the special values of IEEE 754.
template <int FractionBits>
struct Narrow {
  static constexpr int bias = (1 << (14 - FractionBits)) - 1;
  static constexpr int one = 1 << FractionBits;
  static constexpr int sign = 0x8000, infinity = sign - one;

  Narrow() = default;

  explicit Narrow(double value) {
    int magnitude = infinity | one / 2;
    if (!std::isnan(value)) {
      int stored = std::bit_cast<uint64_t>(std::abs(value)) >> 52;
      int exponent = std::clamp(stored - 1023, 1 - bias, bias);
      double units = std::abs(value) * getPowerOfTwo(FractionBits - exponent);
      // The leading 1 of `units` adds to the exponent, as a carry does.
      magnitude = ((exponent + bias - 1) << FractionBits) +
                  static_cast<int>(std::rint(std::min(units, 2.0 * one)));
    }
    bits = magnitude | (std::signbit(value) ? sign : 0);
  }

  explicit operator double() const {
    int magnitude = bits & ~sign;
    int exponent = std::max(magnitude >> FractionBits, 1);
    double value = (magnitude - ((exponent - 1) << FractionBits)) *
                   getPowerOfTwo(exponent - bias - FractionBits);
    if (magnitude >= infinity)
      value = magnitude == infinity ? INFINITY : NAN;
    return std::copysign(value, bits & sign ? -1.0 : 1.0);
  }

  uint16_t bits;
};
} // namespace

/// Calls `visitor` with a value of the C++ type for `dtype`.
static void visitFloat(fb::DType dtype, auto visitor) {
  if (dtype == fb::DType::BF16)
    visitor(Narrow<7>());
  else if (dtype == fb::DType::F16)
    visitor(Narrow<10>());
  else if (dtype == fb::DType::F32)
    visitor(0.0F);
  else
    visitor(0.0);
}

bool isFloat(fb::DType dtype) {
  return dtype == fb::DType::F32 || dtype == fb::DType::BF16 ||
         dtype == fb::DType::F16 || dtype == fb::DType::F64;
}

std::vector<std::byte> convertFloats(std::span<const std::byte> source,
                                     fb::DType from, fb::DType to) {
  size_t count = source.size() / getElementSize(from);
  std::vector<std::byte> target(count * getElementSize(to));
  visitFloat(from, [&]<typename From>(From value) {
    visitFloat(to, [&]<typename To>(To) {
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&value, &source[i * sizeof(From)], sizeof(From));
        auto exact = static_cast<double>(value);
        auto converted = static_cast<To>(exact);
        // No type overflows before f16 does.
        if (std::abs(exact) > maxF16 && std::isfinite(exact) &&
            std::isinf(static_cast<double>(converted)))
          fail("the value {:g} is too large for {}", exact, getName(to));
        std::memcpy(&target[i * sizeof(To)], &converted, sizeof(To));
      }
    });
  });
  return target;
}

} // namespace suffuse::runtime
