//===- Gpu.h - One rank's context and streams, and checked calls ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_GPU_H
#define SUFFUSE_LIB_RUNTIME_CUDA_GPU_H

#include "lib/Runtime/Cuda/Libraries.h"
#include "lib/Runtime/Device.h"
#include "suffuse/Runtime.h"

#include <chrono>
#include <map>
#include <mutex>

namespace suffuse::runtime {

/// A handle of one of the libraries, with the function that destroys it.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

inline CUdeviceptr toDevicePointer(const void *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// LLVM may widen a load to the aligned 16 bytes that hold it.
constexpr int64_t widestLoadBytes = 16;

/// Which GPU holds each allocation of a session, and each tensor that it has
/// borrowed. All its ranks share one.
class AddressBook {
public:
  /// Ranges may overlap. Each is removed as it was added.
  void add(std::span<const std::byte> range, int ordinal);
  void remove(std::span<const std::byte> range);
  /// Nothing for host memory.
  std::optional<int> findOrdinal(const std::byte *address) const;

private:
  struct Entry {
    size_t bytes;
    int ordinal;
  };

  mutable std::mutex mutex;
  /// By where they start.
  std::multimap<CUdeviceptr, Entry> entries;
  size_t longest = 0;
};

/// Keeps a GPU's primary context current on the thread that makes it.
class Gpu {
public:
  /// Is told how long a wait has lasted, and may end it by throwing.
  using Watchdog = std::function<void(Seconds)>;

  Gpu(int64_t rank, int ordinal, AddressBook &addresses);

  int64_t getRank() const { return rank; }
  int getOrdinal() const { return ordinal; }
  /// The compute capability, as 90 for 9.0.
  int getArchitecture() const;
  std::string getName() const;
  const AddressBook &getAddresses() const { return addresses; }
  /// The primary context of any GPU, which stays for as long as this object.
  CUcontext getContext(int gpu) const;
  /// Needed only after a library may have switched to another GPU.
  void makeCurrent() const;

  /// Kernels, library calls and copies run here.
  CUstream getStream() const { return stream.get(); }
  /// Exchanges run here, beside them. Its blocks go first, since peers wait for
  /// them.
  CUstream getSideStream() const { return sideStream.get(); }
  /// Orders what `later` is given from now on after all that `earlier` has.
  void order(CUstream earlier, CUstream later) const;

  /// Aligned to 256 bytes.
  Allocation allocate(int64_t bytes) const;
  Owned<CUevent> makeEvent(unsigned flags = CU_EVENT_DISABLE_TIMING) const;
  /// Takes a cubin, or PTX that ends in a zero.
  Owned<CUmodule> loadModule(const void *image) const;

  /// Polls, since a wait inside the driver could not be ended.
  void waitFor(CUevent event) const;
  /// Waits for the main stream, or for both.
  void finishStream() const;
  void synchronize() const;
  /// Calls `work`, waits for it, and returns the seconds that the GPU took.
  double time(const std::function<void()> &work) const;
  void setWatchdog(Watchdog watch) { watchdog = std::move(watch); }

  /// Calls `function`, and throws unless it succeeds. For the message,
  /// `subject` is a text or a number of bytes.
  template <typename Signature>
  void callFor(const auto &subject, const LibraryFunction<Signature> &function,
               auto... arguments) const {
    // Every one of the libraries reports success as zero.
    if (auto status = function.address(arguments...))
      failCall(function.name, describeSubject(subject), describeStatus(status));
  }
  template <typename Signature>
  void call(const LibraryFunction<Signature> &function,
            auto... arguments) const {
    callFor("", function, arguments...);
  }
  [[noreturn]] void failCall(std::string_view function,
                             std::string_view subject,
                             std::string_view problem) const;

  /// Calls a function that returns a new handle through its first parameter.
  template <typename Status, typename Handle, typename... Parameters>
  Owned<Handle>
  create(const LibraryFunction<Status(Handle *, Parameters...)> &make,
         const auto &destroy, auto... arguments) const {
    Handle handle = nullptr;
    call(make, &handle, arguments...);
    return {handle, destroy.address};
  }

  const DriverApi &driver = DriverApi::get();

private:
  static std::string describeSubject(std::string_view text);
  static std::string describeSubject(int64_t bytes);

  int64_t rank;
  int ordinal;
  AddressBook &addresses;
  CUdevice device = 0;
  mutable std::map<int, Owned<CUcontext>> contexts;
  Owned<CUstream> stream, sideStream;
  /// A wait takes the event's state at once, so one event serves every wait.
  Owned<CUevent> marker;
  Owned<CUevent> workBegan, workEnded;
  Watchdog watchdog;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_GPU_H
