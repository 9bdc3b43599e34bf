//===- BorrowedGpuMemory.h - The caller's GPU tensors, during one call ----===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H
#define SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H

#include "lib/Runtime/Cuda/Gpu.h"
#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

/// Marks how far each tensor's stream has been filled, and enters the tensors
/// in `addresses`. Both must outlive the borrowed. Made and destroyed on the
/// caller's thread, since a default stream may mean another one elsewhere, and
/// leaves that thread's current context as it was.
std::unique_ptr<BorrowedMemory> borrowGpuTensors(std::span<const InputTensor> tensors,
                                       AddressBook &addresses);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_BORROWEDGPUMEMORY_H
