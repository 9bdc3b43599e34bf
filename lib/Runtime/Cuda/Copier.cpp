//===- Copier.cpp - Copies between the host and GPUs ----------------------===//

#include "lib/Runtime/Cuda/Copier.h"

#include <algorithm>

namespace suffuse::runtime {

constexpr int64_t slotBytes = 1 << 20;
/// CU_DEVICE_ATTRIBUTE_MAX_PITCH, on every supported architecture.
constexpr int64_t maxPitch = INT32_MAX;

Copier::Copier(const Gpu &gpu, const CopyKernel &kernel)
    : gpu(gpu), kernel(kernel), dense(gpu.allocate(slotBytes)) {
  for (Slot &slot : slots) {
    void *pinned = nullptr;
    gpu.callFor(slotBytes, gpu.driver.cuMemAllocHost, &pinned, slotBytes);
    slot.pinned = {static_cast<std::byte *>(pinned),
                   gpu.driver.cuMemFreeHost.address};
    slot.lastUse = gpu.makeEvent();
  }
}

void Copier::copy(std::byte *target, const std::byte *source,
                  const StridedCopy &plan) {
  int64_t bytes = plan.getByteCount();
  if (bytes == 0)
    return;
  std::optional<int> to = gpu.getAddresses().findOrdinal(target);
  std::optional<int> from = gpu.getAddresses().findOrdinal(source);
  if (!to && !from)
    return plan.run(target, source);
  if (to == gpu.getOrdinal() && from == to)
    return kernel.run(target, source, plan, gpu.getStream());
  if (to && from)
    return copyBetweenGpus(target, gpu.getContext(*to), source,
                           gpu.getContext(*from),
                           plan.withLongestLoopInnermost());
  if (bytes <= slotBytes)
    return to ? upload(target, source, plan) : download(target, source, plan);
  int64_t parts = std::min(plan.getOuterCount(), bytes / slotBytes + 1);
  for (int64_t i = 0; i < parts; ++i)
    copy(target, source, plan.getPart(i, parts));
}

Copier::Slot &Copier::takeSlot() {
  Slot &slot = slots[slotsTaken++ % slots.size()];
  gpu.waitFor(slot.lastUse.get());
  return slot;
}

void Copier::upload(std::byte *target, const std::byte *source,
                    const StridedCopy &plan) {
  Slot &slot = takeSlot();
  plan.getPacking().run(slot.pinned.get(), source);
  StridedCopy unpacking = plan.getUnpacking();
  bool isDirect = unpacking.isContiguous();
  int64_t bytes = plan.getByteCount();
  gpu.callFor(
      bytes, gpu.driver.cuMemcpyHtoDAsync,
      toDevicePointer(isDirect ? target + plan.getTargetOffset() : dense.get()),
      slot.pinned.get(), bytes, gpu.getStream());
  gpu.call(gpu.driver.cuEventRecord, slot.lastUse.get(), gpu.getStream());
  if (!isDirect)
    kernel.run(target, dense.get(), unpacking, gpu.getStream());
}

void Copier::download(std::byte *target, const std::byte *source,
                      const StridedCopy &plan) {
  Slot &slot = takeSlot();
  StridedCopy packing = plan.getPacking();
  bool isDirect = packing.isContiguous();
  if (!isDirect)
    kernel.run(dense.get(), source, packing, gpu.getStream());
  int64_t bytes = plan.getByteCount();
  gpu.callFor(
      bytes, gpu.driver.cuMemcpyDtoHAsync, slot.pinned.get(),
      toDevicePointer(isDirect ? source + plan.getSourceOffset() : dense.get()),
      bytes, gpu.getStream());
  gpu.call(gpu.driver.cuEventRecord, slot.lastUse.get(), gpu.getStream());
  gpu.waitFor(slot.lastUse.get());
  plan.getUnpacking().run(target, slot.pinned.get());
}

/// Only these copies of the driver's need no peer access between the GPUs, even
/// for mapped memory such as PyTorch's expandable segments.
void Copier::copyBetweenGpus(std::byte *target, CUcontext targetContext,
                             const std::byte *source, CUcontext sourceContext,
                             const StridedCopy &plan) const {
  CUdeviceptr to = toDevicePointer(target + plan.getTargetOffset());
  CUdeviceptr from = toDevicePointer(source + plan.getSourceOffset());
  int64_t width = plan.getRunBytes();
  if (plan.isContiguous())
    return gpu.callFor(width, gpu.driver.cuMemcpyPeerAsync, to, targetContext,
                       from, sourceContext, width, gpu.getStream());
  StridedCopy::Loop rows = plan.getLoops().front();
  auto isPitch = [&](int64_t stride) {
    return stride >= width && stride <= maxPitch;
  };
  if (plan.getLoops().size() > 1 || !isPitch(rows.sourceStride) ||
      !isPitch(rows.targetStride)) {
    for (int64_t i = 0; i < rows.count; ++i)
      copyBetweenGpus(target, targetContext, source, sourceContext,
                      plan.getPart(i, rows.count));
    return;
  }
  auto height = static_cast<size_t>(rows.count);
  CUDA_MEMCPY3D_PEER box = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                            .srcDevice = from,
                            .srcContext = sourceContext,
                            .srcPitch = static_cast<size_t>(rows.sourceStride),
                            .srcHeight = height,
                            .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                            .dstDevice = to,
                            .dstContext = targetContext,
                            .dstPitch = static_cast<size_t>(rows.targetStride),
                            .dstHeight = height,
                            .WidthInBytes = static_cast<size_t>(width),
                            .Height = height,
                            .Depth = 1};
  gpu.callFor(plan.getByteCount(), gpu.driver.cuMemcpy3DPeerAsync, &box,
              gpu.getStream());
}

} // namespace suffuse::runtime
