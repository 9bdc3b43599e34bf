//===- Target.h - The devices of all ranks, and what joins them -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_TARGET_H
#define SUFFUSE_LIB_RUNTIME_TARGET_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// Lets the ranks use the caller's GPU memory for as long as it lives.
class BorrowedMemory {
public:
  virtual ~BorrowedMemory() = default;
  /// Orders what `device` is given from now on after the caller's work.
  virtual void await(Device &device) const = 0;
};

struct Target {
  /// Called on the rank's own thread. The device must not outlive the target.
  std::function<std::unique_ptr<Device>(int64_t rank)> makeDevice;
  std::unique_ptr<Network> network;
  /// Called on the caller's thread, with the tensors that are on GPUs. Empty
  /// for a target that takes none.
  std::function<std::unique_ptr<BorrowedMemory>(std::span<const InputTensor>)> borrow;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_TARGET_H
