//===- Safetensors.h - Reads the index of a safetensors file --------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_SAFETENSORS_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_SAFETENSORS_H

#include "lib/Runtime/Formats/Tensor.h"

#include <map>

namespace suffuse::runtime {

struct StoredTensor {
  /// None for a type that no program has, which matters only if it is needed.
  std::optional<fb::DType> dtype;
  std::string typeName;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

using Checkpoint = std::map<std::string, StoredTensor>;

/// Reads the header alone. The tensors point into `file`.
Checkpoint parseSafetensors(std::span<const uint8_t> file);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_SAFETENSORS_H
