//===- CudaDevice.h - One rank on a GPU -----------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "lib/Runtime/Cuda/Copier.h"
#include "lib/Runtime/Cuda/NcclConnection.h"

namespace suffuse::runtime {

class CudaDevice final : public Device {
public:
  /// `mayCapture` says that no step waits for the GPU from the host.
  CudaDevice(int64_t rank, int ordinal, AddressBook &addresses,
             bool mayCapture);

  std::unique_ptr<Executable> load(const fb::BundleT &bundle,
                                   const HostCode &hostCode) override;

  Allocation allocate(int64_t bytes) override { return gpu.allocate(bytes); }
  bool canAddress(const void *memory, int64_t bytes) const override;
  void copy(std::byte *target, const std::byte *source,
            const StridedCopy &plan) override {
    copier->copy(target, source, plan);
  }

  double time(const std::function<void()> &work) override;
  void finishComputing() override { gpu.finishStream(); }
  void synchronize() override { gpu.synchronize(); }
  void disconnect() override { nccl.abort(); }

  Gpu &getGpu() { return gpu; }
  const CopyKernel &getCopyKernel() const { return *copyKernel; }
  NcclConnection &getNccl() { return nccl; }

private:
  Gpu gpu;
  bool mayCapture;
  /// Made after the first program's kernels are loaded, so that a GPU that is
  /// too old is named before anything else fails.
  std::optional<CopyKernel> copyKernel;
  std::optional<Copier> copier;
  Owned<CUevent> workBegan, workEnded;
  NcclConnection nccl;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
