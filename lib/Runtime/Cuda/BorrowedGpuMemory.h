//===- BorrowedGpuMemory.h - The caller's tensors on GPUs -----------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H
#define SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H

#include "lib/Runtime/Cuda/Gpu.h"
#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

/// Marks how far each tensor's stream has been filled, and enters the tensors
/// in `addresses`, which must outlive the result. Called on the caller's
/// thread, since a default stream may mean another one elsewhere, and leaves
/// that thread's current context as it was.
std::unique_ptr<BorrowedMemory>
borrowGpuTensors(std::span<const InputTensor> tensors, AddressBook &addresses);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H
