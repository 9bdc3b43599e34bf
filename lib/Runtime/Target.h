//===- Target.h - The devices of all ranks, and what joins them -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_TARGET_H
#define SUFFUSE_LIB_RUNTIME_TARGET_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

struct Target {
  /// Called on the rank's own thread. The device must not outlive the target.
  std::function<std::unique_ptr<Device>(int64_t rank)> makeDevice;
  std::unique_ptr<Network> network;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_TARGET_H
