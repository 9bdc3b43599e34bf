//===- CudaDevice.h - One rank on a GPU -----------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H

#include "lib/Runtime/Cuda/Copier.h"
#include "lib/Runtime/Cuda/CublasLt.h"
#include "lib/Runtime/Cuda/Cudnn.h"
#include "lib/Runtime/Cuda/StepGraphs.h"

namespace suffuse::runtime {

class CudaDevice final : public Device {
public:
  /// `mayCapture` says that no step waits for the GPU from the host.
  CudaDevice(const fb::BundleT &bundle, int64_t rank, int ordinal,
             AddressBook &addresses, bool mayCapture);

  Allocation allocate(int64_t bytes) override { return gpu.allocate(bytes); }
  bool canAddress(const void *memory, int64_t bytes) const override;
  void copy(std::byte *target, const std::byte *source,
            const StridedCopy &plan) override {
    copier.copy(target, source, plan);
  }

  void launch(int64_t kernel, std::span<void *> buffers) override;
  std::unique_ptr<LibraryCall> makeCall(const fb::MatmulT &matmul) override;
  std::unique_ptr<LibraryCall> makeCall(const fb::ConvT &conv) override;
  void finishMakingCalls() override { scratch.allocate(gpu); }

  void runStep(const StepKey &key, const std::function<void()> &body) override;
  double time(const std::function<void()> &work) override;
  void finishComputing() override { gpu.finishStream(); }
  void synchronize() override { gpu.synchronize(); }

  Gpu &getGpu() { return gpu; }
  const CopyKernel &getCopyKernel() const { return copyKernel; }
  StepGraphs &getGraphs() { return graphs; }

private:
  struct Kernel {
    CUfunction function = nullptr;
    int64_t blocks = 0, threads = 0;
    std::string subject;
  };

  Gpu gpu;
  /// First, so that a GPU that is too old is named before anything else fails.
  Owned<CUmodule> module;
  std::vector<Kernel> kernels;
  /// The addresses of a launch's arguments.
  std::vector<void *> arguments;
  CopyKernel copyKernel;
  Copier copier;
  Scratch scratch;
  std::optional<CublasLt> cublasLt;
  std::optional<Cudnn> cudnn;
  Owned<CUevent> workBegan, workEnded;
  bool usesGraphs;
  StepGraphs graphs;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDADEVICE_H
