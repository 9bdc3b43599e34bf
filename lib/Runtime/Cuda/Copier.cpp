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
    return copyBetweenGpus(target, source, plan.withLongestLoopInnermost());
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

/// Unlike a kernel, the driver's copy needs no peer access between the GPUs.
void Copier::copyBetweenGpus(std::byte *target, const std::byte *source,
                             const StridedCopy &plan) const {
  int64_t width = plan.getRunBytes();
  StridedCopy::Loop rows = plan.isContiguous()
                               ? StridedCopy::Loop{1, width, width}
                               : plan.getLoops().front();
  auto isPitch = [&](int64_t stride) {
    return stride >= width && stride <= maxPitch;
  };
  if (plan.getLoops().size() > 1 || !isPitch(rows.sourceStride) ||
      !isPitch(rows.targetStride)) {
    int64_t parts = plan.isContiguous() ? 2 : rows.count;
    for (int64_t i = 0; i < parts; ++i)
      copyBetweenGpus(target, source, plan.getPart(i, parts));
    return;
  }
  CUDA_MEMCPY2D box = {
      .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
      .srcDevice = toDevicePointer(source + plan.getSourceOffset()),
      .srcPitch = static_cast<size_t>(rows.sourceStride),
      .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
      .dstDevice = toDevicePointer(target + plan.getTargetOffset()),
      .dstPitch = static_cast<size_t>(rows.targetStride),
      .WidthInBytes = static_cast<size_t>(width),
      .Height = static_cast<size_t>(rows.count)};
  gpu.callFor(plan.getByteCount(), gpu.driver.cuMemcpy2DAsync, &box,
              gpu.getStream());
}

} // namespace suffuse::runtime
