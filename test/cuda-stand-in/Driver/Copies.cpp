//===- Copies.cpp - The driver's copies and fills -------------------------===//

#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Driver/Allocations.h"
#include "test/cuda-stand-in/Driver/Entry.h"
#include "test/cuda-stand-in/Driver/Limits.h"

#include <cstring>

using namespace suffuse::standin;

namespace {

Memory &getMemory() { return Machine::get().memory; }

struct Shape {
  size_t width = 0;
  size_t height = 1;
};

/// The source or the target of a copy.
struct Side {
  uint64_t address = 0;
  /// None for the host.
  std::optional<int> device;
  size_t pitch = 0;

  size_t getSpan(Shape shape) const {
    return (shape.height - 1) * pitch + shape.width;
  }
  Range getRow(Shape shape, size_t row) const {
    return {address + row * pitch, address + row * pitch + shape.width};
  }
  uint8_t *getHostRow(size_t row) const {
    return std::bit_cast<uint8_t *>(address + row * pitch);
  }
  PinnedBuffer *findPinned(Shape shape) const {
    return findPinnedBuffer(getHostRow(0), getSpan(shape));
  }
  PinnedBuffer &getPinned(Shape shape) const {
    PinnedBuffer *buffer = findPinned(shape);
    require(buffer != nullptr, "the pinned buffer at {:#x} has been freed",
            address);
    return *buffer;
  }
};

Side onHost(const void *pointer) {
  require(pointer && !getMemory().isDeviceAddress(pointer),
          "{} is not a host pointer", pointer);
  return {reinterpret_cast<uint64_t>(pointer)};
}

Side onDevice(CUdeviceptr pointer) {
  return {pointer, getCurrentContext()->device};
}

std::vector<uint8_t> gatherHostRows(const Side &side, Shape shape) {
  std::vector<uint8_t> bytes(shape.width * shape.height);
  for (size_t row = 0; row < shape.height; ++row)
    std::memcpy(&bytes[row * shape.width], side.getHostRow(row), shape.width);
  return bytes;
}

using Run = std::function<void(Operation &)>;

Run copyWithinDevices(const Side &to, const Side &from, Shape shape) {
  return [=](Operation &operation) {
    for (size_t row = 0; row < shape.height; ++row)
      getMemory().copy({operation, *to.device, to.getRow(shape, row).begin},
                       {operation, *from.device, from.getRow(shape, row).begin},
                       shape.width);
  };
}

Run download(const Side &to, const Side &from, Shape shape) {
  return [=, isPinned = to.findPinned(shape) != nullptr](Operation &operation) {
    if (isPinned)
      ++to.getPinned(shape).deviceWrites;
    for (size_t row = 0; row < shape.height; ++row)
      std::memcpy(to.getHostRow(row),
                  getMemory().read(operation, from.getRow(shape, row)),
                  shape.width);
  };
}

/// Pageable memory is read during the call. Pinned memory is read when the copy
/// runs, so the host must leave it alone until then, unless this is a graph.
Run upload(const Side &to, const Side &from, Shape shape, bool isCaptured) {
  const PinnedBuffer *pinned = from.findPinned(shape);
  return [=, isPinned = pinned != nullptr,
          writes = pinned ? pinned->deviceWrites : 0,
          bytes = gatherHostRows(from, shape)](Operation &operation) mutable {
    if (isPinned) {
      bool mayChange =
          from.getPinned(shape).deviceWrites != writes || isCaptured;
      std::vector<uint8_t> current = gatherHostRows(from, shape);
      require(mayChange || current == bytes,
              "the host changed the pinned source at {:#x} before the copy ran",
              from.address);
      bytes = std::move(current);
    }
    for (size_t row = 0; row < shape.height; ++row)
      std::memcpy(getMemory().write(operation, to.getRow(shape, row)),
                  &bytes[row * shape.width], shape.width);
  };
}

void copyAsync(std::string_view function, const Side &to, const Side &from,
               Shape shape, CUstream handle) {
  std::shared_ptr<Stream> stream = getCurrentContextStream(handle);
  if (shape.width == 0 || shape.height == 0)
    return;
  require(to.device || from.device, "the stand-in lacks host-to-host copies");
  bool isPageable = false;
  for (const Side &side : {to, from}) {
    if (side.device)
      getMemory().locate(*side.device, side.address, side.getSpan(shape));
    else
      isPageable = !side.findPinned(shape);
  }
  if (isPageable && stream->isCapturing())
    fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
         "pageable memory is illegal during capture");
  stream->enqueue(std::string(function),
                  !from.device ? upload(to, from, shape, stream->isCapturing())
                  : !to.device ? download(to, from, shape)
                               : copyWithinDevices(to, from, shape));
  if (isPageable && !to.device)
    Machine::get().synchronise(stream->mark().clock);
}

/// Waits only as far as the API promises. A copy on the device, or from
/// pageable memory, may still be under way on return.
void copyOnLegacyStream(std::string_view function, const Side &to,
                        const Side &from, Shape shape) {
  requireNoCaptureForbidsCall();
  std::shared_ptr<Stream> stream = getStream(nullptr);
  bool isFromPageable = !from.device && !from.findPinned(shape);
  if (isFromPageable)
    Machine::get().synchronise(stream->mark().clock);
  copyAsync(function, to, from, shape, nullptr);
  if (!isFromPageable && !(to.device && from.device))
    Machine::get().synchronise(stream->mark().clock);
}

Side getSide(CUmemorytype type, CUcontext context, CUdeviceptr device, size_t x,
             size_t y, size_t pitch, Shape shape) {
  require(type == CU_MEMORYTYPE_DEVICE,
          "the stand-in copies boxes only between devices");
  require(pitch >= x + shape.width && pitch <= maxPitch,
          "a pitch of {} is outside [{}, {}]", pitch, x + shape.width,
          maxPitch);
  return {device + y * pitch + x, getContext(context)->device, pitch};
}

} // namespace

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return enterDriver(__func__, [&] {
    copyOnLegacyStream("cuMemcpyHtoD", onDevice(to), onHost(from), {size});
  });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return enterDriver(__func__, [&] {
    copyOnLegacyStream("cuMemcpyDtoH", onHost(to), onDevice(from), {size});
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return enterDriver(__func__, [&] {
    copyOnLegacyStream("cuMemcpyDtoD", onDevice(to), onDevice(from), {size});
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                           CUstream stream) {
  return enterDriver(__func__, [&] {
    copyAsync("cuMemcpyHtoDAsync", onDevice(to), onHost(from), {size}, stream);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return enterDriver(__func__, [&] {
    copyAsync("cuMemcpyDtoHAsync", onHost(to), onDevice(from), {size}, stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return enterDriver(__func__, [&] {
    copyAsync("cuMemcpyDtoDAsync", onDevice(to), onDevice(from), {size},
              stream);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext,
                           CUdeviceptr from, CUcontext fromContext, size_t size,
                           CUstream stream) {
  return enterDriver(__func__, [&] {
    copyAsync("cuMemcpyPeerAsync", {to, getContext(toContext)->device},
              {from, getContext(fromContext)->device}, {size}, stream);
  });
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *description,
                             CUstream stream) {
  return enterDriver(__func__, [&] {
    const CUDA_MEMCPY3D_PEER &copy = deref(description);
    require(copy.Depth == 1 && copy.srcZ == 0 && copy.dstZ == 0,
            "the stand-in copies only the first layer");
    Shape shape{copy.WidthInBytes, copy.Height};
    copyAsync("cuMemcpy3DPeerAsync",
              getSide(copy.dstMemoryType, copy.dstContext, copy.dstDevice,
                      copy.dstXInBytes, copy.dstY, copy.dstPitch, shape),
              getSide(copy.srcMemoryType, copy.srcContext, copy.srcDevice,
                      copy.srcXInBytes, copy.srcY, copy.srcPitch, shape),
              shape, stream);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size,
                         CUstream handle) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Stream> stream = getCurrentContextStream(handle);
    if (size == 0)
      return;
    getMemory().locate(stream->getContext().device, to, size);
    stream->enqueue("cuMemsetD8Async", [=](Operation &operation) {
      std::memset(getMemory().write(operation, {to, to + size}), value, size);
    });
  });
}
