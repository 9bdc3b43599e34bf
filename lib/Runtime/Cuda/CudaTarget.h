//===- CudaTarget.h - Puts ranks on GPUs and picks their transport --------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H

#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

/// The r-th rank of a host uses `gpus[r mod size]`. An empty list stands for
/// all GPUs.
std::unique_ptr<Target> openCudaTarget(const RankShare &ranks,
                                       std::span<const int64_t> gpus);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H
