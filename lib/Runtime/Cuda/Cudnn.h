//===- Cudnn.h - Convolution and attention through cuDNN ------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H

#include "lib/Runtime/Cuda/Algorithm.h"

namespace suffuse::runtime {

/// Must outlive its algorithms.
class Cudnn {
public:
  explicit Cudnn(const Gpu &gpu);

  std::vector<Algorithm> listAlgorithms(const Conv &conv,
                                        const Request &request) const;
  std::vector<Algorithm> listAlgorithms(const Attention &attention,
                                        const Request &request) const;
  std::vector<Algorithm> listAlgorithms(const ConvFilterGrad &conv,
                                        const Request &request) const;
  std::vector<Algorithm> listAlgorithms(const AttentionGrad &attention,
                                        const Request &request) const;

private:
  void requireVersion(size_t oldest) const;

  const CudnnApi &api = CudnnApi::get();
  const Gpu &gpu;
  Owned<cudnnHandle_t> handle;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H
