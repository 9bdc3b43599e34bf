//===- Copier.h - Copies between the host and GPUs ------------------------===//
//
// Host memory travels through a few pinned buffers, in which it is dense. So a
// strided copy takes few calls, an upload does not wait for earlier work, and
// the GPU never touches the caller's memory.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_COPIER_H
#define SUFFUSE_LIB_RUNTIME_CUDA_COPIER_H

#include "lib/Runtime/Cuda/CopyKernel.h"

namespace suffuse::runtime {

class Copier {
public:
  Copier(const Gpu &gpu, const CopyKernel &kernel);

  /// On the GPU's main stream. Is done with host memory when it returns.
  void copy(std::byte *target, const std::byte *source,
            const StridedCopy &plan);

private:
  struct Slot {
    Allocation pinned;
    Owned<CUevent> lastUse;
  };

  Slot &takeSlot();
  void upload(std::byte *target, const std::byte *source,
              const StridedCopy &plan);
  void download(std::byte *target, const std::byte *source,
                const StridedCopy &plan);
  void copyBetweenGpus(std::byte *target, CUcontext targetContext,
                       const std::byte *source, CUcontext sourceContext,
                       const StridedCopy &plan) const;

  const Gpu &gpu;
  const CopyKernel &kernel;
  /// Each step uploads a row, so this is also how many steps the host can be
  /// ahead of the GPU.
  std::array<Slot, 4> slots;
  size_t slotsTaken = 0;
  /// Holds a slot's bytes on the GPU, where they are not contiguous there.
  Allocation dense;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_COPIER_H
