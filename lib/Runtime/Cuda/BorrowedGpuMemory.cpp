//===- BorrowedGpuMemory.cpp - The caller's tensors on GPUs ---------------===//

#include "lib/Runtime/Cuda/BorrowedGpuMemory.h"

#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

namespace {
/// An event behind all that a stream of the caller's has been given.
class StreamMark {
public:
  explicit StreamMark(GpuPlace place)
      : ordinal(place.device), stream(static_cast<CUstream>(place.stream)) {
    CUdevice device = 0;
    call(driver.cuDeviceGet, &device, ordinal);
    CUcontext primary = nullptr;
    call(driver.cuDevicePrimaryCtxRetain, &primary, device);
    context = {primary, [this, device](CUcontext) {
                 driver.cuDevicePrimaryCtxRelease.address(device);
               }};

    Owned<CUcontext> current = pushContext();
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    call(driver.cuStreamIsCapturing, stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
      fail("the stream of a tensor on GPU {} is being captured, and a call "
           "cannot be part of the caller's CUDA graph",
           ordinal);
    CUevent made = nullptr;
    call(driver.cuEventCreate, &made, CU_EVENT_DISABLE_TIMING);
    event = {made, [this](CUevent old) {
               ignoreFailure([&] {
                 Owned<CUcontext> owner = pushContext();
                 call(driver.cuEventDestroy, old);
               });
             }};
    call(driver.cuEventRecord, made, stream);
  }
  StreamMark(const StreamMark &) = delete;
  StreamMark &operator=(const StreamMark &) = delete;

  CUevent getEvent() const { return event.get(); }

  /// Holds back what the stream is given from now on.
  void waitFor(std::span<const CUevent> events) const {
    Owned<CUcontext> current = pushContext();
    for (CUevent each : events)
      call(driver.cuStreamWaitEvent, stream, each, 0);
  }

private:
  void call(const auto &function, auto... arguments) const {
    if (CUresult status = function.address(arguments...))
      fail("{} for the caller's stream on GPU {} failed: {}", function.name,
           ordinal, describeStatus(status));
  }

  /// The context is current for as long as the result lives.
  Owned<CUcontext> pushContext() const {
    call(driver.cuCtxPushCurrent, context.get());
    return {context.get(), [this](CUcontext popped) {
              driver.cuCtxPopCurrent.address(&popped);
            }};
  }

  const DriverApi &driver = DriverApi::get();
  int64_t ordinal;
  CUstream stream;
  Owned<CUcontext> context;
  Owned<CUevent> event;
};

class BorrowedGpuMemory final : public BorrowedMemory {
public:
  BorrowedGpuMemory(std::span<const InputTensor> tensors,
                    AddressBook &addresses)
      : addresses(addresses), tensors(tensors.begin(), tensors.end()) {
    for (const InputTensor &tensor : tensors)
      marks.try_emplace(*tensor.gpu, *tensor.gpu);
    for (const InputTensor &tensor : tensors)
      addresses.add(tensor.bytes, tensor.gpu->device);
  }
  ~BorrowedGpuMemory() override {
    for (const InputTensor &tensor : tensors)
      addresses.remove(tensor.bytes);
  }

  void await(Device &device) const override {
    const Gpu &gpu = static_cast<CudaDevice &>(device).getGpu();
    // The event may be another GPU's. Exchanges follow the main stream.
    for (const auto &[place, mark] : marks)
      gpu.call(gpu.driver.cuStreamWaitEvent, gpu.getStream(), mark.getEvent(),
               0);
  }

  void markEnd(Device &device) override {
    CUevent end = static_cast<CudaDevice &>(device).markEnd();
    std::scoped_lock lock(mutex);
    ends.push_back(end);
  }

  void giveBack() const override {
    for (const auto &[place, mark] : marks)
      mark.waitFor(ends);
  }

private:
  AddressBook &addresses;
  std::vector<InputTensor> tensors;
  std::map<GpuPlace, StreamMark> marks;
  std::mutex mutex;
  std::vector<CUevent> ends;
};
} // namespace

std::unique_ptr<BorrowedMemory>
borrowGpuTensors(std::span<const InputTensor> tensors, AddressBook &addresses) {
  return std::make_unique<BorrowedGpuMemory>(tensors, addresses);
}

} // namespace suffuse::runtime
