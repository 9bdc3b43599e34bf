//===- Scratch.h - Memory that a rank's calls take turns with -------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_SCRATCH_H
#define SUFFUSE_LIB_RUNTIME_CUDA_SCRATCH_H

#include "lib/Runtime/Cuda/Gpu.h"

#include <algorithm>

namespace suffuse::runtime {

/// Its users share one stream. All say what they need before it is allocated.
class Scratch {
public:
  void reserve(int64_t needed) { bytes = std::max(bytes, needed); }
  void allocate(const Gpu &gpu) {
    if (bytes > 0 && !memory)
      memory = gpu.allocate(bytes);
  }
  void release() { memory.reset(); }
  std::byte *get() const { return memory.get(); }

private:
  int64_t bytes = 0;
  Allocation memory;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_SCRATCH_H
