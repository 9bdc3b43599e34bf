//===- CublasLt.h - Matmul through cuBLASLt -------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H

#include "lib/Runtime/Cuda/Algorithm.h"

namespace suffuse::runtime {

/// Must outlive its algorithms.
class CublasLt {
public:
  explicit CublasLt(const Gpu &gpu);

  std::vector<Algorithm> listAlgorithms(const Matmul &matmul,
                                        const Request &request) const;

private:
  class Problem;

  std::vector<Algorithm> listForOne(const Matmul &matmul, size_t index,
                                    const Request &request) const;
  std::vector<Algorithm> listForAll(const Matmul &matmul,
                                    const Request &request) const;

  const CublasLtApi &api = CublasLtApi::get();
  const Gpu &gpu;
  Owned<cublasLtHandle_t> handle;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUBLASLT_H
