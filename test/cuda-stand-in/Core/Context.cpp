//===- Context.cpp - Primary contexts, and which is current ---------------===//

#include "test/cuda-stand-in/Core/Context.h"
#include "test/cuda-stand-in/Core/Handles.h"
#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/Stream.h"

namespace suffuse::standin {
namespace {

/// A device's handle outlives its contexts, as in the real driver.
struct Device {
  int ordinal = 0;
  std::shared_ptr<Context> context;
};

Handles<CUcontext, Device> devices("context");

CUcontext getHandle(int device) {
  static auto &handles = *new std::map<int, CUcontext>;
  CUcontext &handle = handles[device];
  if (!handle)
    handle = devices.add(std::make_shared<Device>(Device{device}));
  return handle;
}

} // namespace

CUcontext retainPrimaryContext(int device) {
  std::shared_ptr<Context> &context = devices.get(getHandle(device))->context;
  if (!context) {
    context = std::make_shared<Context>(Context{device});
    context->legacyStream = std::make_shared<Stream>(context, true);
  }
  ++context->retainCount;
  return getHandle(device);
}

void releasePrimaryContext(int device) {
  std::shared_ptr<Context> context = getContext(getHandle(device));
  if (context->retainCount == 1)
    Machine::get().synchronise(getEndOfWork(*context));
  if (--context->retainCount > 0)
    return;
  Machine::get().memory.freeAll(device);
  context->legacyStream.reset();
  devices.get(getHandle(device))->context.reset();
}

std::shared_ptr<Context> getContext(CUcontext handle) {
  std::shared_ptr<Device> device = devices.get(handle);
  if (!device->context)
    fail(CUDA_ERROR_CONTEXT_IS_DESTROYED,
         "the context of device {} has been released", device->ordinal);
  return device->context;
}

std::vector<CUcontext> &getContextStack() {
  // Never freed: static destructors run after the main thread's own.
  thread_local auto &stack = *new std::vector<CUcontext>;
  return stack;
}

std::optional<int> findCurrentDevice() {
  if (getContextStack().empty())
    return std::nullopt;
  return devices.get(getContextStack().back())->ordinal;
}

std::shared_ptr<Context> getCurrentContext() {
  if (getContextStack().empty())
    fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return getContext(getContextStack().back());
}

void requireCurrent(const Context &owner, std::string_view kind) {
  std::shared_ptr<Context> current = getCurrentContext();
  if (owner.retainCount == 0)
    fail(CUDA_ERROR_CONTEXT_IS_DESTROYED,
         "the {} belongs to a context that has been released", kind);
  if (current.get() != &owner)
    fail(CUDA_ERROR_INVALID_CONTEXT,
         "wrong current context: the {} belongs to device {}, but device {} is "
         "current",
         kind, owner.device, current->device);
}

} // namespace suffuse::standin
