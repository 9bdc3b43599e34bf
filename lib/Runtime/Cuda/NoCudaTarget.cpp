//===- NoCudaTarget.cpp - For a build without the CUDA headers ------------===//

#include "lib/Runtime/Target.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

std::unique_ptr<Target> openCudaTarget(const RankShare &,
                                       std::span<const int64_t>) {
  fail("the bundle is for CUDA, and this runtime was built without the headers "
       "of the CUDA toolkit, cuDNN and NCCL; install them and build it again");
}

} // namespace suffuse::runtime
