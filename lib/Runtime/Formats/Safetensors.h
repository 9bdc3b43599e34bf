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
  /// As in `WeightTensor`.
  std::span<const std::byte> bytes;
  std::function<void(int64_t, std::span<std::byte>)> read;
};

struct Checkpoint {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads the header alone. The tensors keep the file open, to `read` from it.
Checkpoint openSafetensors(const std::shared_ptr<const InputFile> &file);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_SAFETENSORS_H
