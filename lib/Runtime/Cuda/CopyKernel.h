//===- CopyKernel.h - A strided copy within one GPU -----------------------===//
//
// The driver's own strided copies have few dimensions, cannot broadcast, and
// may refuse a pitch that it did not choose. So the runtime brings a kernel.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_COPYKERNEL_H
#define SUFFUSE_LIB_RUNTIME_CUDA_COPYKERNEL_H

#include "lib/Runtime/Cuda/Gpu.h"

namespace suffuse::runtime {

class CopyKernel {
public:
  struct Copy {
    std::byte *target;
    const std::byte *source;
    StridedCopy plan;
  };

  explicit CopyKernel(const Gpu &gpu);

  static std::string writePtx();
  /// One launch makes up to 24 copies.
  void run(std::span<const Copy> copies, CUstream stream) const;
  void run(std::byte *target, const std::byte *source, const StridedCopy &plan,
           CUstream stream) const {
    run(std::array{Copy{target, source, plan}}, stream);
  }

private:
  const Gpu &gpu;
  Owned<CUmodule> module;
  /// For words of 1, 2, 4, 8 and 16 bytes.
  std::array<CUfunction, 5> functions{};
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_COPYKERNEL_H
