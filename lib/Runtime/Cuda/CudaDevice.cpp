//===- CudaDevice.cpp - One rank on a GPU ---------------------------------===//

#include "lib/Runtime/Cuda/CudaDevice.h"

#include "lib/Runtime/Cuda/CudaExecutable.h"

namespace suffuse::runtime {

CudaDevice::CudaDevice(int64_t rank, int ordinal, CudaSession &session)
    : session(session), gpu(rank, ordinal, session.addresses),
      end(gpu.makeEvent()), nccl(gpu) {}

std::unique_ptr<Executable> CudaDevice::load(const fb::BundleT &bundle,
                                             const HostCode &) {
  auto executable = std::make_unique<CudaExecutable>(bundle, *this);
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

CUevent CudaDevice::markEnd() {
  gpu.order(gpu.getSideStream(), gpu.getStream());
  gpu.call(gpu.driver.cuEventRecord, end.get(), gpu.getStream());
  return end.get();
}

} // namespace suffuse::runtime
