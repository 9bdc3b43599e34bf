//===- Devices.cpp - The driver's devices and contexts --------------------===//

#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Driver/Entry.h"
#include "test/cuda-stand-in/Driver/Limits.h"

using namespace suffuse::standin;

namespace {

const Settings &getSettings() { return Machine::get().settings; }

bool exists(CUdevice device) {
  return device >= 0 && device < getSettings().deviceCount;
}

void requireDevice(CUdevice device) {
  if (!exists(device))
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", device);
}

int getAttribute(CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return getSettings().architecture / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return getSettings().architecture % 10;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return warpSize;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    // Few, so that grids sized from it stay quick to interpret.
    return 4;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return 2048;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return maxThreadsPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return maxBlockSize[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return maxGridSize[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return defaultSharedBytes;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return getSettings().getSharedMemoryLimit();
  case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    return maxPitch;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    return 1;
  default:
    fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute {}",
         fmt::underlying(attribute));
  }
}

} // namespace

CUresult cuInit(unsigned flags) {
  return enterBeforeInit(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    isDriverInitialised = exists(0);
    return isDriverInitialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuDriverGetVersion(int *version) {
  return enterBeforeInit(__func__, [&] { deref(version) = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int *count) {
  return enterDriver(__func__,
                     [&] { deref(count) = getSettings().deviceCount; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return enterDriver(__func__, [&] {
    if (!exists(ordinal))
      return CUDA_ERROR_INVALID_DEVICE;
    deref(device) = ordinal;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    require(name && size > 0, "there is no room for the name");
    *fmt::format_to_n(name, size - 1, "Suffuse stand-in for sm_{} (not a GPU)",
                      getSettings().architecture)
         .out = '\0';
  });
}

CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    require(address && size >= 13, "there is no room for the address");
    *fmt::format_to(address, "0000:{:02X}:00.0", device) = '\0';
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    deref(value) = getAttribute(attribute);
  });
}

CUresult cuDeviceCanAccessPeer(int *canAccess, CUdevice device, CUdevice peer) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    requireDevice(peer);
    deref(canAccess) = device != peer;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    deref(context) = retainPrimaryContext(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return enterDriver(__func__, [&] {
    requireDevice(device);
    releasePrimaryContext(device);
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enterDriver(__func__, [&] {
    std::vector<CUcontext> &stack = getContextStack();
    if (!stack.empty())
      stack.pop_back();
    if (!context)
      return;
    getContext(context);
    stack.push_back(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return enterDriver(__func__, [&] {
    deref(context) =
        getContextStack().empty() ? nullptr : getContextStack().back();
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enterDriver(__func__, [&] {
    getContext(context);
    getContextStack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return enterDriver(__func__, [&] {
    if (getContextStack().empty())
      fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (context)
      *context = getContextStack().back();
    getContextStack().pop_back();
  });
}

CUresult cuCtxSynchronize() {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Context> context = getCurrentContext();
    bool hasSpoilt = false;
    for (const Stream *stream : context->streams) {
      Capture *capture = stream->getCapture();
      if (capture && capture->thread == std::this_thread::get_id())
        fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
             "illegal during capture on any stream of the context");
      // Another thread cannot know of the capture, so this is not its fault.
      if (capture)
        hasSpoilt = capture->isSpoilt = true;
    }
    if (hasSpoilt)
      throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
    requireNoCaptureForbidsCall();
    Machine::get().synchronise(getEndOfWork(*context));
  });
}
