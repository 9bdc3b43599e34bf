//===- ProcessNetwork.h - Exchanges between ranks with a process each -----===//
//
// Each piece is one message, tagged with its exchange. Starting posts them all,
// and the job's thread keeps them moving while the rank computes.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_PROCESSNETWORK_H
#define SUFFUSE_LIB_RUNTIME_JOB_PROCESSNETWORK_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

class ProcessGroup;

/// `isHostMemory` says that the job can reach the device's tensors. Otherwise
/// they pass through the host, which waits for the device. `maySpin` says that
/// every thread has a core to itself.
std::unique_ptr<Network> makeProcessNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job,
                                            bool isHostMemory, bool maySpin);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_PROCESSNETWORK_H
