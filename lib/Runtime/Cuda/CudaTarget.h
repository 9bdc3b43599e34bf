//===- CudaTarget.h - Puts ranks on GPUs and picks their transport --------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H

#include "lib/Runtime/Target.h"

namespace suffuse::runtime {

class ProcessGroup;

/// The r-th rank of a host uses `gpus[r mod size]`. An empty list stands for
/// all GPUs. `job` is null for ranks in threads. `maySpin` says that every
/// rank's thread has a core to itself.
Target openCudaTarget(const fb::BundleT &bundle, std::span<const int64_t> gpus,
                      ProcessGroup *job, bool maySpin);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDATARGET_H
