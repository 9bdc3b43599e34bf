//===- Algorithm.h - One way to do a library call on a GPU ----------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_ALGORITHM_H
#define SUFFUSE_LIB_RUNTIME_CUDA_ALGORITHM_H

#include "lib/Bundle/LibraryCalls.h"
#include "lib/Runtime/Cuda/Gpu.h"

namespace suffuse::runtime {

/// Serves all calls with the same shapes, strides and alignments.
struct Algorithm {
  struct Operands {
    LibraryCall::Addresses inputs, outputs;
    std::byte *workspace = nullptr;
    /// What `listAddresses` gives, in the GPU's memory.
    void *const *table = nullptr;
  };

  std::string name;
  int64_t workspaceBytes = 0;
  std::function<void(const Operands &)> run;
  /// For a library that reads addresses from memory: how many, and which.
  int64_t tableSize = 0;
  std::function<std::vector<void *>(const Operands &)> listAddresses;
};

/// What a library is asked for. It answers with its best algorithms first, or
/// throws if it has none.
struct Request {
  /// The call, for messages.
  std::string subject;
  int64_t maxWorkspaceBytes = 0;
  size_t count = 1;
};

/// Of its first element, given that each space is an allocation.
inline int64_t getAlignment(const fb::BufferT &buffer) {
  int64_t multiples = allocationAlignment | buffer.offset;
  return multiples & -multiples;
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_ALGORITHM_H
