//===- Tensor.h - Row-major tensors in host memory ------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_TENSOR_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_TENSOR_H

#include "lib/Bundle/Schema.h"
#include "lib/Support/Files.h"
#include "suffuse/Runtime.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstddef>

namespace suffuse::runtime {

static_assert(static_cast<fb::DType>(DType::F8E5M2) == fb::DType::MAX,
              "the public element types mirror the schema's");

inline fb::DType getDType(const Port &port) {
  return static_cast<fb::DType>(port.dtype);
}

/// The elements of a tensor whose shape is known, at any alignment.
struct TensorView {
  fb::DType dtype;
  std::span<const std::byte> bytes;
};

/// A pickle opens with its protocol number.
inline bool isPickle(std::span<const uint8_t> file) {
  return file.size() > 1 && file[0] == 0x80 && file[1] >= 2 && file[1] <= 5;
}

/// As in "f32[1, 3, 8, 8]".
inline std::string describeTensor(std::string_view typeName,
                                  std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", typeName, fmt::join(shape, ", "));
}

/// The size of a tensor that a file declares, unless it is absurd.
inline std::optional<int64_t> getDeclaredBytes(std::span<const int64_t> shape,
                                               int64_t elementSize) {
  int64_t bytes = elementSize;
  for (int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      return std::nullopt;
  return bytes;
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_TENSOR_H
