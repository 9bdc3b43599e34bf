//===- Device.h - Where one rank keeps its memory and computes ------------===//
//
// Each rank has its own Device, and makes, uses and destroys it on its own
// thread. Work is done in the order given, and need not be finished before
// `synchronize`. Nothing outside a device dereferences its memory.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_DEVICE_H
#define SUFFUSE_LIB_RUNTIME_DEVICE_H

#include "lib/Runtime/StridedCopy.h"

#include <functional>
#include <memory>
#include <vector>

namespace suffuse::runtime {

using Allocation = std::unique_ptr<std::byte, std::function<void(std::byte *)>>;

/// What cuMemAlloc gives, and the most that any of the libraries asks for.
constexpr int64_t allocationAlignment = 256;

inline int64_t padToAlignment(int64_t bytes) {
  return (bytes + allocationAlignment - 1) / allocationAlignment *
         allocationAlignment;
}

/// A matmul or a convolution, set up once for its shapes. None is empty.
class LibraryCall {
public:
  struct Operands {
    /// `weights` is the right-hand side or the filter. `bias` may be null.
    const void *input, *weights, *bias;
    void *result;
  };

  virtual ~LibraryCall() = default;
  /// For a call with prepared weights: hands them over, before the first `run`
  /// and again whenever they have changed. A call may just read them in `run`.
  virtual void pack(const void *weights) {}
  virtual void run(const Operands &operands) = 0;
};

/// Steps with equal keys do the same work on the same addresses. All ranks meet
/// a new key at the same step.
struct StepKey {
  /// Changes whenever a buffer has moved. No earlier value comes back.
  int64_t addressVersion = 0;
  int64_t loop = 0;
  /// Which way each branch of the loop goes.
  std::vector<bool> branches;

  auto operator<=>(const StepKey &) const = default;
};

class Device {
public:
  virtual ~Device() = default;

  /// Aligned to 64 bytes or more, and not initialised.
  virtual Allocation allocate(int64_t bytes) = 0;
  /// Whether kernels can work on memory that came from elsewhere.
  virtual bool canAddress(const void *memory, int64_t bytes) const = 0;
  /// Either end may be host memory, or belong to another rank or to the caller.
  /// Host memory has been read or written when this returns.
  virtual void copy(std::byte *target, const std::byte *source,
                    const StridedCopy &plan) = 0;

  /// Runs `Bundle.kernels[kernel]`. The list of addresses is in host memory.
  virtual void launch(int64_t kernel, std::span<void *> buffers) = 0;
  virtual std::unique_ptr<LibraryCall> makeCall(const fb::MatmulT &matmul) = 0;
  virtual std::unique_ptr<LibraryCall> makeCall(const fb::ConvT &conv) = 0;
  /// Follows the last `makeCall`, and comes before any of the calls runs.
  virtual void finishMakingCalls() {}

  /// Calls `body`, or replays what it recorded earlier under the same key. A
  /// body touches no host memory.
  virtual void runStep(const StepKey &key,
                       const std::function<void()> &body) = 0;
  /// Calls `work`, waits for it, and returns the seconds that the device took.
  virtual double time(const std::function<void()> &work) = 0;
  /// Waits for all work but exchanges, which `synchronize` includes.
  virtual void finishComputing() {}
  virtual void synchronize() = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_DEVICE_H
