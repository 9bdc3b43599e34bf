//===- LibraryCalls.h - One program's library calls on a GPU --------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_LIBRARYCALLS_H
#define SUFFUSE_LIB_RUNTIME_CUDA_LIBRARYCALLS_H

#include "lib/Runtime/Cuda/CublasLt.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/Cuda/Cudnn.h"
#include "lib/Runtime/Cuda/Scratch.h"

namespace suffuse::runtime {

/// Chooses one algorithm for all equal calls, and must outlive them.
class LibraryCalls {
public:
  /// `executable` launches the kernels that calls fall back on.
  LibraryCalls(CudaDevice &device, Executable &executable)
      : device(device), gpu(device.getGpu()), executable(executable) {}

  std::unique_ptr<LibraryCall> make(const fb::LibraryCallT &call);
  void allocateWorkspace() { workspace.allocate(gpu); }
  void releaseWorkspace() { workspace.release(); }
  const std::vector<Choice> &getChoices() const { return choices; }

private:
  Algorithm choose(const fb::LibraryCallT &call);
  std::vector<Algorithm> ask(const Matmul &matmul, const Request &request);
  std::vector<Algorithm> ask(const auto &view, const Request &request);
  Algorithm getFallback(int64_t kernel) const;
  /// On operands of its own, which hold zeros.
  size_t findFastest(const fb::LibraryCallT &call,
                     std::span<const Algorithm> algorithms) const;

  CudaDevice &device;
  const Gpu &gpu;
  Executable &executable;
  Scratch workspace;
  std::optional<CublasLt> cublasLt;
  std::optional<Cudnn> cudnn;
  /// By all that an algorithm may count on.
  std::map<std::string, Algorithm> chosen;
  std::vector<Choice> choices;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_LIBRARYCALLS_H
