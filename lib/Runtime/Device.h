//===- Device.h - Where one rank keeps its memory and computes ------------===//
//
// Each rank of a session has its own Device, and makes, uses and destroys it on
// its own thread. Work is done in the order given, and need not be finished
// before `synchronize`. Nothing outside a device dereferences its memory.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_DEVICE_H
#define SUFFUSE_LIB_RUNTIME_DEVICE_H

#include "lib/Runtime/PreparedMemory.h"
#include "lib/Runtime/StridedCopy.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// What cuMemAlloc gives, and the most that any of the libraries asks for.
constexpr int64_t allocationAlignment = 256;

inline int64_t padToAlignment(int64_t bytes) {
  return (bytes + allocationAlignment - 1) / allocationAlignment *
         allocationAlignment;
}

/// An `fb::LibraryCallT`, set up once for its shapes.
class LibraryCall {
public:
  using Addresses = std::span<void *const>;

  virtual ~LibraryCall() = default;
  /// Hands over the inputs, of which only those that are prepared may be read.
  /// That comes before the first `run`, and again whenever they have changed.
  virtual void pack(Addresses inputs) {}
  virtual void run(Addresses inputs, Addresses outputs) = 0;
};

/// Segments with equal keys do the same work on the same addresses. All ranks
/// reach a new key at the same step.
struct SegmentKey {
  /// Changes whenever a buffer has moved. No earlier value comes back.
  int64_t addressVersion = 0;
  int64_t segment = 0;
  /// Which way each branch of its loop goes.
  std::vector<bool> branches;

  auto operator<=>(const SegmentKey &) const = default;
};

/// The code of one program, on the device of one rank.
class Executable {
public:
  virtual ~Executable() = default;

  /// Runs `Bundle.kernels[kernel]`. The list of addresses is in host memory.
  virtual void launch(int64_t kernel, std::span<void *> buffers) = 0;
  virtual std::unique_ptr<LibraryCall>
  makeCall(const fb::LibraryCallT &call) = 0;
  /// Takes the memory that the calls work in, unless it has that. Follows the
  /// last `makeCall` and each `release`, and comes before any of the calls
  /// runs.
  virtual void acquire() = 0;
  /// The device must be idle. After `Everything`, calls must be packed again.
  virtual void release(Release what) = 0;

  virtual std::vector<Choice> getChoices() const { return {}; }

  /// Whether it replays segments, and so is slow to take a buffer that has
  /// moved.
  virtual bool replays() const { return false; }
  /// Calls `body`, or replays what it recorded earlier under the same key. A
  /// body touches no host memory, and can be begun again.
  virtual void runSegment(const SegmentKey &,
                          const std::function<void()> &body) {
    body();
  }
};

class HostCode;

class Device {
public:
  virtual ~Device() = default;

  /// The result must not outlive the device or the arguments.
  virtual std::unique_ptr<Executable> load(const fb::BundleT &bundle,
                                           const HostCode &hostCode) = 0;

  /// Aligned to 64 bytes or more, and not initialised.
  virtual Allocation allocate(int64_t bytes) = 0;
  /// Whether kernels can work on memory that came from elsewhere.
  virtual bool canAddress(const void *memory, int64_t bytes) const = 0;
  /// Either end may be host memory, or belong to another rank or to the caller.
  /// Host memory has been read or written when this returns.
  virtual void copy(std::byte *target, const std::byte *source,
                    const StridedCopy &plan) = 0;

  /// Calls `work`, waits for it, and returns the seconds that the device took.
  virtual double time(const std::function<void()> &work) = 0;
  /// Waits for all work but exchanges, which `synchronize` includes.
  virtual void finishComputing() {}
  virtual void synchronize() = 0;
  /// After a failure: gives up the connection that the programs' communicators
  /// share, with all exchanges on it.
  virtual void disconnect() {}

  PreparedValues &getPreparedValues() { return preparedValues; }

private:
  PreparedValues preparedValues{*this};
};

/// For those that lie wholly in `memory`. Where the system declines, small
/// pages work too.
void adviseHugePages(std::span<std::byte> memory);
/// Aligned to a cache line, and not initialised.
Allocation allocateHostMemory(int64_t bytes);
/// Has the allocator hand what is free back to the system.
void trimHostMemory();

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_DEVICE_H
