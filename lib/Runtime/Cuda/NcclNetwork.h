//===- NcclNetwork.h - Starts NCCL, between threads or processes ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_NCCLNETWORK_H
#define SUFFUSE_LIB_RUNTIME_CUDA_NCCLNETWORK_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

class ProcessGroup;

/// Both take only CudaDevices, each on a GPU of its own. `maySpin` says that
/// every rank's thread has a core to itself.
std::unique_ptr<Network> makeNcclThreadNetwork(const fb::BundleT &bundle,
                                               bool maySpin);
std::unique_ptr<Network> makeNcclJobNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job, bool maySpin);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_NCCLNETWORK_H
