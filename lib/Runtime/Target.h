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
  /// On a rank's thread: notes that `device` has been given all its work.
  virtual void markEnd(Device &device) = 0;
  /// On the caller's: orders the caller's later work after all such ends.
  virtual void giveBack() const = 0;
};

class ProcessGroup;

/// The ranks of a session, as one process sees them.
struct RankShare {
  /// Null if this process runs them all.
  ProcessGroup *group = nullptr;
  int64_t total = 0, first = 0, count = 0;
  /// The ranks that share this process's cores, and the threads of each.
  int64_t coreSharers = 0, threadsEach = 0;
  /// The place of the first among the ranks of its host.
  int64_t localRank = 0;
};

/// Outlives what it makes.
class Target {
public:
  virtual ~Target() = default;

  /// Called on the rank's own thread.
  virtual std::unique_ptr<Device> makeDevice(int64_t rank) = 0;
  /// For one program. Throws if that cannot fit.
  virtual std::unique_ptr<Network> makeNetwork(const fb::BundleT &bundle) = 0;

  /// Calls the user's code while the ranks run, unless that would disturb them
  /// just now.
  virtual void tryToCall(const std::function<void()> &code) { code(); }

  virtual bool takesGpuTensors() const { return false; }
  /// Called on the caller's thread, with tensors that are on GPUs.
  virtual std::unique_ptr<BorrowedMemory> borrow(std::span<const InputTensor>) {
    return nullptr;
  }
};

std::unique_ptr<Target> openCpuTarget(const RankShare &ranks);

/// The r-th rank of a host uses `gpus[r mod size]`. An empty list stands for
/// all GPUs.
std::unique_ptr<Target> openCudaTarget(const RankShare &ranks,
                                       std::span<const int64_t> gpus);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_TARGET_H
