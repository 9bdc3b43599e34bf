//===- Npy.h - Reads and writes NumPy's .npy files ------------------------===//
//
// NumPy has no bf16, so such a tensor is float32 in a file.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H

#include "lib/Runtime/Formats/Tensor.h"

namespace suffuse::runtime {

/// The elements in row-major order and this machine's byte order. The file must
/// have this shape and type, except that float64 is narrowed to float32.
std::vector<std::byte> decodeNpy(std::span<const uint8_t> file, fb::DType dtype,
                                 std::span<const int64_t> shape);

std::vector<uint8_t> encodeNpy(TensorView tensor,
                               std::span<const int64_t> shape);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H
