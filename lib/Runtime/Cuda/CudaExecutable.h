//===- CudaExecutable.h - One program's kernels and graphs on a GPU -------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H

#include "lib/Runtime/Cuda/CublasLt.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/Cuda/Cudnn.h"
#include "lib/Runtime/Cuda/StepGraphs.h"

namespace suffuse::runtime {

class CudaExecutable final : public Executable {
public:
  CudaExecutable(const fb::BundleT &bundle, CudaDevice &device,
                 bool mayCapture);

  void launch(int64_t kernel, std::span<void *> buffers) override;
  std::unique_ptr<LibraryCall> makeCall(const fb::LibraryCallT &call) override;
  void finishMakingCalls() override { scratch.allocate(gpu); }

  bool replaysSteps() const override { return usesGraphs; }
  void runStep(const StepKey &key, const std::function<void()> &body) override;

  StepGraphs &getGraphs() { return graphs; }

private:
  struct Kernel {
    CUfunction function = nullptr;
    int64_t blocks = 0, threads = 0;
    std::string subject;
  };

  std::unique_ptr<LibraryCall> setUp(const Matmul &matmul);
  std::unique_ptr<LibraryCall> setUp(const Conv &conv);

  CudaDevice &device;
  Gpu &gpu;
  Owned<CUmodule> module;
  std::vector<Kernel> kernels;
  /// The addresses of a launch's arguments.
  std::vector<void *> arguments;
  Scratch scratch;
  std::optional<CublasLt> cublasLt;
  std::optional<Cudnn> cudnn;
  bool usesGraphs;
  StepGraphs graphs;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H
