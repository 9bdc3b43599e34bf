//===- CudaDevice.cpp - One rank on a GPU ---------------------------------===//

#include "lib/Runtime/Cuda/CudaDevice.h"

#include "lib/Runtime/Cuda/CudaExecutable.h"

namespace suffuse::runtime {

CudaDevice::CudaDevice(int64_t rank, int ordinal, AddressBook &addresses,
                       bool mayCapture)
    : gpu(rank, ordinal, addresses), mayCapture(mayCapture),
      workBegan(gpu.makeEvent(CU_EVENT_DEFAULT)),
      workEnded(gpu.makeEvent(CU_EVENT_DEFAULT)), nccl(gpu) {}

std::unique_ptr<Executable> CudaDevice::load(const fb::BundleT &bundle,
                                             const HostCode &) {
  auto executable = std::make_unique<CudaExecutable>(bundle, *this, mayCapture);
  if (!copier)
    copier.emplace(gpu, copyKernel.emplace(gpu));
  return executable;
}

/// Kernels and libraries count on what `allocate` gives.
bool CudaDevice::canAddress(const void *memory, int64_t bytes) const {
  return toDevicePointer(memory) % allocationAlignment == 0 &&
         bytes % widestLoadBytes == 0 &&
         gpu.getAddresses().findOrdinal(
             static_cast<const std::byte *>(memory)) == gpu.getOrdinal();
}

double CudaDevice::time(const std::function<void()> &work) {
  gpu.call(gpu.driver.cuEventRecord, workBegan.get(), gpu.getStream());
  work();
  gpu.call(gpu.driver.cuEventRecord, workEnded.get(), gpu.getStream());
  gpu.waitFor(workEnded.get());
  float milliseconds = 0;
  gpu.call(gpu.driver.cuEventElapsedTime, &milliseconds, workBegan.get(),
           workEnded.get());
  return milliseconds / 1e3;
}

} // namespace suffuse::runtime
