//===- Allocations.cpp - The driver's allocations -------------------------===//

#include "test/cuda-stand-in/Driver/Allocations.h"
#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Driver/Entry.h"

using namespace suffuse::standin;

namespace {

auto &pinnedBuffers = *new std::map<const uint8_t *, PinnedBuffer>;

} // namespace

PinnedBuffer *suffuse::standin::findPinnedBuffer(const uint8_t *bytes,
                                                 size_t size) {
  auto next = pinnedBuffers.upper_bound(bytes);
  if (next == pinnedBuffers.begin())
    return nullptr;
  auto &[start, buffer] = *std::prev(next);
  size_t offset = bytes - start;
  if (offset >= buffer.size)
    return nullptr;
  require(size <= buffer.size - offset,
          "out of bounds: {} bytes at offset {} of a pinned buffer of {}", size,
          offset, buffer.size);
  return &buffer;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return enterDriver(__func__, [&] {
    deref(free) =
        Machine::get().memory.getFreeBytes(getCurrentContext()->device);
    deref(total) = Machine::get().settings.bytesPerDevice;
  });
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
  return enterDriver(__func__, [&] {
    requireNoCaptureForbidsCall();
    require(size > 0, "the size is 0");
    std::optional<uint64_t> address =
        Machine::get().memory.allocate(getCurrentContext()->device, size);
    if (!address)
      return CUDA_ERROR_OUT_OF_MEMORY;
    deref(pointer) = *address;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return enterDriver(__func__, [&] {
    requireNoCaptureForbidsCall();
    std::shared_ptr<Context> context = getCurrentContext();
    drain(*context);
    if (pointer)
      Machine::get().memory.free(context->device, pointer);
  });
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
  return enterDriver(__func__, [&] {
    requireNoCaptureForbidsCall();
    getCurrentContext();
    require(size > 0, "the size is 0");
    constexpr size_t alignment = 256;
    if (posix_memalign(&deref(pointer), alignment, size) != 0)
      return CUDA_ERROR_OUT_OF_MEMORY;
    auto *bytes = static_cast<uint8_t *>(*pointer);
    // NaN in every format, for whoever reads a result too early.
    std::fill_n(bytes, size, 0xff);
    pinnedBuffers[bytes] = {size};
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return enterDriver(__func__, [&] {
    requireNoCaptureForbidsCall();
    drain(*getCurrentContext());
    require(!pointer || pinnedBuffers.erase(static_cast<uint8_t *>(pointer)),
            "{} is not from cuMemAllocHost", pointer);
    std::free(pointer);
  });
}
