//===- CudaDevice.h - One rank on a GPU -----------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "lib/Runtime/Cuda/Copier.h"
#include "lib/Runtime/Cuda/NcclConnection.h"

#include <shared_mutex>

namespace suffuse::runtime {

/// What the devices of a session have in common.
struct CudaSession {
  AddressBook addresses;
  /// Held in shared mode during each capture.
  std::shared_mutex captures;
  bool usesGraphs = false;
  /// Whether algorithms are chosen by timing them.
  bool tunes = false;
};

class CudaDevice final : public Device {
public:
  CudaDevice(int64_t rank, int ordinal, CudaSession &session);

  std::unique_ptr<Executable> load(const fb::BundleT &bundle,
                                   const HostCode &hostCode) override;

  Allocation allocate(int64_t bytes) override { return gpu.allocate(bytes); }
  bool canAddress(const void *memory, int64_t bytes) const override;
  void copy(std::byte *target, const std::byte *source,
            const StridedCopy &plan) override {
    copier->copy(target, source, plan);
  }

  double time(const std::function<void()> &work) override {
    return gpu.time(work);
  }
  void finishComputing() override { gpu.finishStream(); }
  void synchronize() override { gpu.synchronize(); }
  void disconnect() override { nccl.abort(); }

  /// An event behind all its work so far, until the next time that this is
  /// asked.
  CUevent markEnd();

  CudaSession &getSession() { return session; }
  Gpu &getGpu() { return gpu; }
  const CopyKernel &getCopyKernel() const { return *copyKernel; }
  NcclConnection &getNccl() { return nccl; }

private:
  CudaSession &session;
  Gpu gpu;
  /// Made after the first program's kernels are loaded, so that a GPU that is
  /// too old is named before anything else fails.
  std::optional<CopyKernel> copyKernel;
  std::optional<Copier> copier;
  Owned<CUevent> end;
  NcclConnection nccl;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
