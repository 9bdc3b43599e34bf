//===- CudnnDescriptor.h - A descriptor of cuDNN's graph API --------------===//

#ifndef SUFFUSE_LIBRARIES_CUDNNDESCRIPTOR_H
#define SUFFUSE_LIBRARIES_CUDNNDESCRIPTOR_H

#include "test/cuda-stand-in/Core/Fault.h"

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace suffuse::standin {

/// Attributes, as they were set. Whoever reads one checks its type.
struct CudnnDescriptor {
  using Reference = std::shared_ptr<const CudnnDescriptor>;
  using Name = cudnnBackendAttributeName_t;

  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::string bytes;
    std::vector<Reference> references;
  };

  bool has(Name name) const { return attributes.contains(name); }

  const Attribute &find(Name name, cudnnBackendAttributeType_t type) const {
    require(has(name) && attributes.at(name).type == type,
            "attribute {} is not set, or not to type {}", fmt::underlying(name),
            fmt::underlying(type));
    return attributes.at(name);
  }

  template <typename T = int64_t>
  std::vector<T>
  getAll(Name name, cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) const {
    const std::string &bytes = find(name, type).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void *>(values.data()), bytes.data(), bytes.size());
    return values;
  }

  template <typename T = int64_t>
  T get(Name name, cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) const {
    std::vector<T> values = getAll<T>(name, type);
    require(values.size() == 1, "attribute {} takes one value",
            fmt::underlying(name));
    return values.front();
  }

  const CudnnDescriptor &follow(Name name) const {
    return *find(name, CUDNN_TYPE_BACKEND_DESCRIPTOR).references.front();
  }

  cudnnBackendDescriptorType_t kind;
  std::map<Name, Attribute> attributes;
  bool isFinalised = false;
};

} // namespace suffuse::standin

#endif // SUFFUSE_LIBRARIES_CUDNNDESCRIPTOR_H
