//===- NcclCommunicator.h - Exchanges between ranks with a GPU each -------===//
//
// An exchange is one group of sends and receives, or an all-gather, on the
// GPU's side stream. That also packs and unpacks, in one launch each, so that
// all exchanges share one staging buffer.
//
// An NCCL kernel spins until its peers' kernels run. Meanwhile the driver may
// block a thread that allocates or loads a kernel, beyond the reach of any
// deadline. So the peers' threads meet just before and just after they hand an
// exchange to their GPUs. A graph does neither of those, and has one meeting in
// front. They do not wait for the GPUs there, and a rank that never comes is
// named, as on the CPU.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
#define SUFFUSE_LIB_RUNTIME_CUDA_NCCLCOMMUNICATOR_H

#include "lib/Runtime/Comm/Messages.h"
#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Cuda/CudaExecutable.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// Whether anything ever leaves a rank, without which NCCL is not needed.
bool hasTraffic(const fb::BundleT &bundle);

/// How peers meet depends on whether they are threads or processes.
class NcclCommunicator : public Communicator, public GraphPeers {
public:
  NcclCommunicator(const fb::BundleT &bundle, int64_t rank, Device &anyDevice,
                   Executable &executable);
  ~NcclCommunicator() override;

  void setLimit(const WaitLimit &newLimit) override;
  void start(int64_t exchange, const Endpoints &ends) override;
  void wait(int64_t exchange) override;
  void abandon() override { bytesSent = 0; }
  void release() override { staging.release(); }
  void acquire() override { staging.allocate(gpu); }
  int64_t takeBytesSent() override;
  void countSent(int64_t bytes) override { bytesSent += bytes; }
  int64_t getRankCount() const override { return std::ssize(bundle.ranks); }

  const Gpu &getGpu() const { return gpu; }
  NcclConnection &getConnection() const { return device.getNccl(); }
  /// Swaps one meaningless byte with each peer, within a group. NCCL connects
  /// two ranks at their first message, which takes long and needs them both.
  void greetPeers() const;

private:
  /// An exchange that has peers.
  struct PeerExchange {
    std::vector<Contact> contacts;
    /// When its target is complete.
    Owned<CUevent> arrival;
  };

  void enqueue(int64_t index, const Endpoints &ends);
  std::byte *locate(const Message &message, const std::byte *tensor) const;
  void post(const auto &function, const Message &message,
            const std::byte *tensor) const;

  const fb::BundleT &bundle;
  CudaDevice &device;
  Gpu &gpu;
  Graphs &graphs;
  std::vector<Route> routes;
  std::vector<PeerExchange> peerExchanges;
  /// Of all exchanges together.
  std::set<int64_t> receivers, senders;
  Scratch staging;
  int64_t bytesSent = 0;
};

class ProcessGroup;

/// Both take only CudaDevices, each on a GPU of its own. `maySpin` says that
/// every rank's thread has a core to itself.
std::unique_ptr<Network> makeNcclThreadNetwork(const fb::BundleT &bundle,
                                               bool maySpin);
std::unique_ptr<Network> makeNcclJobNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job, bool maySpin);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
