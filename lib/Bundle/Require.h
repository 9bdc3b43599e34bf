//===- Require.h - What the checks of a bundle are written with -----------===//

#ifndef SUFFUSE_LIB_BUNDLE_REQUIRE_H
#define SUFFUSE_LIB_BUNDLE_REQUIRE_H

#include "lib/Support/Fail.h"

#include <cstdint>
#include <string_view>

namespace suffuse {

/// Far above anything real, and low enough that no size or offset overflows.
constexpr int64_t maxSize = int64_t{1} << 50;

inline void require(bool condition, std::string_view problem) {
  if (!condition)
    fail("{}", problem);
}

inline bool isSize(int64_t value) { return value >= 0 && value <= maxSize; }

inline int64_t multiplySizes(int64_t lhs, int64_t rhs) {
  require(isSize(lhs) && isSize(rhs) && (rhs == 0 || lhs <= maxSize / rhs),
          "a size is negative or too large");
  return lhs * rhs;
}

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_REQUIRE_H
