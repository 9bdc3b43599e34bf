//===- Npy.h - Reads and writes NumPy's .npy files ------------------------===//
//
// NumPy has no bf16, so such a tensor is float32 in a file.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H

#include "lib/Runtime/Formats/Tensor.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// The elements in row-major order and this machine's byte order. The file must
/// have this shape and type, except that float64 is narrowed to float32.
std::vector<std::byte> decodeNpy(std::span<const uint8_t> file, fb::DType dtype,
                                 std::span<const int64_t> shape);

/// The same for one part. Little of the file is resident at any time.
std::vector<std::byte> readNpyPart(const MappedFile &file, fb::DType dtype,
                                   std::span<const int64_t> shape,
                                   const Part &part);

std::vector<uint8_t> encodeNpy(TensorView tensor,
                               std::span<const int64_t> shape);

std::vector<uint8_t> encodeNpyHeader(fb::DType dtype,
                                     std::span<const int64_t> shape);
/// Writes the elements of one part into a file that starts with that header.
void writeNpyPart(const FilePatch &file, TensorView elements,
                  std::span<const int64_t> shape, const Part &part);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_NPY_H
