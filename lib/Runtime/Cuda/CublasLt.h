//===- CublasLt.h - Matmul through cuBLASLt -------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H

#include "lib/Bundle/LibraryCalls.h"
#include "lib/Runtime/Cuda/Scratch.h"

namespace suffuse::runtime {

/// Makes the matmuls of one rank, and must outlive them.
class CublasLt {
public:
  CublasLt(const Gpu &gpu, Scratch &scratch);

  std::unique_ptr<LibraryCall> makeCall(const Matmul &matmul) const;

private:
  class MatmulCall;

  const CublasLtApi &api = CublasLtApi::get();
  const Gpu &gpu;
  Scratch &scratch;
  Owned<cublasLtHandle_t> handle;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H
