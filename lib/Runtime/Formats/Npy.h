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

/// The elements of one part, in row-major order, this machine's byte order and
/// `dtype`. The file must have `shape`. Its floats are rounded, and its
/// integers must fit exactly. Little of it is in memory at any time.
std::vector<std::byte> readNpyPart(const InputFile &file, fb::DType dtype,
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
