//===- Count.h - Counts of elements, bytes and work -----------------------===//

#ifndef SUFFUSE_LIB_SUPPORT_COUNT_H
#define SUFFUSE_LIB_SUPPORT_COUNT_H

#include "lib/Support/Fail.h"

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace suffuse {

inline int64_t countElements(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// Adds `lhs * rhs` to a count, and throws if that overflows.
inline void addProduct(int64_t &total, int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  if (__builtin_mul_overflow(lhs, rhs, &product) ||
      __builtin_add_overflow(total, product, &total))
    fail("the work of one call is too large to count");
}

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_COUNT_H
