//===- Gpu.cpp - One rank's context and streams, and checked calls --------===//

#include "lib/Runtime/Cuda/Gpu.h"
#include "lib/Runtime/Polling.h"

#include "lib/Support/Fail.h"

#include <bit>

namespace suffuse::runtime {

constexpr Pace eventPace{Seconds(200e-6), Seconds(50e-6)};

void AddressBook::add(std::span<const std::byte> range, int ordinal) {
  std::scoped_lock lock(mutex);
  entries.emplace(toDevicePointer(range.data()), Entry{range.size(), ordinal});
  longest = std::max(longest, range.size());
}

void AddressBook::remove(std::span<const std::byte> range) {
  std::scoped_lock lock(mutex);
  auto [first, end] = entries.equal_range(toDevicePointer(range.data()));
  entries.erase(std::find_if(first, end, [&](const auto &entry) {
    return entry.second.bytes == range.size();
  }));
}

std::optional<int> AddressBook::findOrdinal(const std::byte *address) const {
  std::scoped_lock lock(mutex);
  CUdeviceptr wanted = toDevicePointer(address);
  for (auto entry = std::reverse_iterator(entries.upper_bound(wanted));
       entry != entries.rend() && wanted - entry->first < longest; ++entry)
    if (wanted - entry->first < entry->second.bytes)
      return entry->second.ordinal;
  return std::nullopt;
}

Gpu::Gpu(int64_t rank, int ordinal, AddressBook &addresses)
    : rank(rank), ordinal(ordinal), addresses(addresses) {
  call(driver.cuDeviceGet, &device, ordinal);
  makeCurrent();
  int usual = 0, urgent = 0;
  call(driver.cuCtxGetStreamPriorityRange, &usual, &urgent);
  stream = create(driver.cuStreamCreateWithPriority, driver.cuStreamDestroy,
                  CU_STREAM_NON_BLOCKING, usual);
  sideStream = create(driver.cuStreamCreateWithPriority, driver.cuStreamDestroy,
                      CU_STREAM_NON_BLOCKING, urgent);
  marker = makeEvent();
  workBegan = makeEvent(CU_EVENT_DEFAULT);
  workEnded = makeEvent(CU_EVENT_DEFAULT);
}

CUcontext Gpu::getContext(int gpu) const {
  Owned<CUcontext> &context = contexts[gpu];
  if (!context) {
    CUdevice owner = 0;
    call(driver.cuDeviceGet, &owner, gpu);
    CUcontext primary = nullptr;
    call(driver.cuDevicePrimaryCtxRetain, &primary, owner);
    context = {primary, [&api = driver, owner](CUcontext) {
                 api.cuCtxSetCurrent.address(nullptr);
                 api.cuDevicePrimaryCtxRelease.address(owner);
               }};
  }
  return context.get();
}

int Gpu::getArchitecture() const {
  int major = 0, minor = 0;
  call(driver.cuDeviceGetAttribute, &major,
       CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  call(driver.cuDeviceGetAttribute, &minor,
       CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return major * 10 + minor;
}

std::string Gpu::getName() const {
  std::array<char, 256> name{};
  call(driver.cuDeviceGetName, name.data(), name.size() - 1, device);
  return name.data();
}

void Gpu::makeCurrent() const {
  call(driver.cuCtxSetCurrent, getContext(ordinal));
}

void Gpu::order(CUstream earlier, CUstream later) const {
  call(driver.cuEventRecord, marker.get(), earlier);
  call(driver.cuStreamWaitEvent, later, marker.get(), 0);
}

Allocation Gpu::allocate(int64_t bytes) const {
  bytes = (std::max<int64_t>(bytes, 1) + widestLoadBytes - 1) /
          widestLoadBytes * widestLoadBytes;
  CUdeviceptr pointer = 0;
  if (CUresult status = driver.cuMemAlloc.address(&pointer, bytes)) {
    std::string problem = describeStatus(status);
    size_t free = 0, total = 0;
    if (driver.cuMemGetInfo.address(&free, &total) == CUDA_SUCCESS)
      problem +=
          fmt::format("; {} of the GPU's {} bytes are free", free, total);
    failCall(driver.cuMemAlloc.name, describeSubject(bytes), problem);
  }
  Allocation allocation(std::bit_cast<std::byte *>(pointer),
                        [this, bytes](std::byte *start) {
                          addresses.remove(std::span(start, bytes));
                          driver.cuMemFree.address(toDevicePointer(start));
                        });
  addresses.add(std::span(allocation.get(), bytes), ordinal);
  return allocation;
}

Owned<CUevent> Gpu::makeEvent(unsigned flags) const {
  return create(driver.cuEventCreate, driver.cuEventDestroy, flags);
}

Owned<CUmodule> Gpu::loadModule(const void *image) const {
  std::array<char, 1024> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(),
                                  std::bit_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  if (CUresult status = driver.cuModuleLoadDataEx.address(
          &module, image, options.size(), options.data(), values.data()))
    failCall(driver.cuModuleLoadDataEx.name, "",
             fmt::format("{}{}{}", describeStatus(status), log[0] ? "; " : "",
                         log.data()));
  return {module, driver.cuModuleUnload.address};
}

void Gpu::waitFor(CUevent event) const {
  Clock::time_point begin = Clock::now();
  auto isDone = [&] {
    CUresult status = driver.cuEventQuery.address(event);
    if (status == CUDA_SUCCESS)
      return true;
    if (status != CUDA_ERROR_NOT_READY)
      failCall(driver.cuEventQuery.name, "earlier work",
               describeStatus(status));
    if (watchdog)
      watchdog(Clock::now() - begin);
    return false;
  };
  pollUntil(isDone, {}, eventPace);
}

void Gpu::finishStream() const {
  call(driver.cuEventRecord, marker.get(), getStream());
  waitFor(marker.get());
}

void Gpu::synchronize() const {
  order(getSideStream(), getStream());
  finishStream();
}

double Gpu::time(const std::function<void()> &work) const {
  call(driver.cuEventRecord, workBegan.get(), getStream());
  work();
  call(driver.cuEventRecord, workEnded.get(), getStream());
  waitFor(workEnded.get());
  float milliseconds = 0;
  call(driver.cuEventElapsedTime, &milliseconds, workBegan.get(),
       workEnded.get());
  return milliseconds / 1e3;
}

void Gpu::failCall(std::string_view function, std::string_view subject,
                   std::string_view problem) const {
  fail("{}{}{} failed on rank {} (GPU {}): {}", function,
       subject.empty() ? "" : " for ", subject, rank, ordinal, problem);
}

std::string Gpu::describeSubject(std::string_view text) {
  return std::string(text);
}

std::string Gpu::describeSubject(int64_t bytes) {
  return fmt::format("{} bytes", bytes);
}

} // namespace suffuse::runtime
