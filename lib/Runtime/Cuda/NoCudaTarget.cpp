//===- NoCudaTarget.cpp - For a build without the CUDA headers ------------===//

#include "lib/Support/Fail.h"
#include "lib/Runtime/Cuda/CudaTarget.h"

namespace suffuse::runtime {

Target openCudaTarget(const fb::BundleT &, std::span<const int64_t>, ProcessGroup *,
                      bool) {
  fail("the bundle is for CUDA, and this runtime was built without the headers "
       "of the CUDA toolkit, cuDNN and NCCL; install them and build it again");
}

} // namespace suffuse::runtime
