//===- NcclNetwork.h - Exchanges between ranks with a GPU each ------------===//
//
// An exchange is one group of sends and receives on the GPU's side stream,
// which also packs and unpacks, so that all exchanges share one staging buffer.
//
// An NCCL kernel spins until its peers' kernels run. Meanwhile the driver may
// block a thread that launches, allocates or loads a kernel, beyond the reach
// of any deadline. So the peers' threads meet just before and just after they
// hand an exchange to their GPUs. They do not wait for the GPUs there, and a
// rank that never comes is named, as on the CPU.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMM_NCCLNETWORK_H
#define SUFFUSE_LIB_RUNTIME_COMM_NCCLNETWORK_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

class NcclNetwork final : public Network {
public:
  /// `maySpin` says that every thread has a core to itself.
  NcclNetwork(const fb::BundleT &bundle, bool maySpin);
  ~NcclNetwork() override;

  /// `device` must be a CudaDevice.
  std::unique_ptr<Communicator> connect(int64_t rank, Device &device) override;
  void open() override;

private:
  struct Member;
  class Connection;

  const fb::BundleT &bundle;
  std::vector<std::unique_ptr<Member>> members;
  bool maySpin;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMM_NCCLNETWORK_H
