//===- Cudnn.h - Convolution through cuDNN --------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H

#include "lib/Bundle/LibraryCalls.h"
#include "lib/Runtime/Cuda/CopyKernel.h"
#include "lib/Runtime/Cuda/Scratch.h"

namespace suffuse::runtime {

/// Makes the convolutions of one rank, and must outlive them.
class Cudnn {
public:
  Cudnn(const Gpu &gpu, const CopyKernel &copyKernel, Scratch &scratch);

  std::unique_ptr<LibraryCall> makeCall(const Conv &conv) const;

private:
  class ConvCall;

  const CudnnApi &api = CudnnApi::get();
  const Gpu &gpu;
  const CopyKernel &copyKernel;
  Scratch &scratch;
  Owned<cudnnHandle_t> handle;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDNN_H
