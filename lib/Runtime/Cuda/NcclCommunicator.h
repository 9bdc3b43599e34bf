//===- NcclCommunicator.h - Exchanges between ranks with a GPU each -------===//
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

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_NCCLCOMMUNICATOR_H
#define SUFFUSE_LIB_RUNTIME_CUDA_NCCLCOMMUNICATOR_H

#include "lib/Runtime/Comm/Messages.h"
#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Cuda/CudaExecutable.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// Runs the sends and receives of `body` together, so that none waits for
/// another.
void runAsGroup(const Gpu &gpu, std::string_view subject,
                const std::function<void()> &body);

/// Whether anything ever leaves a rank, without which NCCL is not needed.
bool hasTraffic(const fb::BundleT &bundle);

/// How peers meet depends on whether they are threads or processes.
class NcclCommunicator : public Communicator {
public:
  NcclCommunicator(const fb::BundleT &bundle, int64_t rank, Device &anyDevice,
                   Executable &executable);
  ~NcclCommunicator() override;

  void setLimit(const WaitLimit &newLimit) override;
  void start(int64_t exchange, const Endpoints &ends) override;
  void wait(int64_t exchange) override;
  void abandon() override { bytesSent = 0; }
  int64_t takeBytesSent() override;

  const Gpu &getGpu() const { return gpu; }
  NcclConnection &getConnection() const { return device.getNccl(); }
  /// Swaps one meaningless byte with each peer, within a group. NCCL connects
  /// two ranks at their first message, and blocks each until the other comes.
  void greetPeers() const;

protected:
  /// Returns once all of `peers` have come as often, or throws MissingPeer.
  virtual void awaitPeers(int64_t exchange, std::span<const int64_t> peers) = 0;

private:
  /// An exchange that has peers.
  struct PeerExchange {
    std::vector<int64_t> peers;
    /// When its target is complete.
    Owned<CUevent> arrival;
  };

  void enqueue(int64_t index, const Endpoints &ends);
  void post(const auto &function, const Message &message,
            std::byte *tensor) const;

  const fb::BundleT &bundle;
  CudaDevice &device;
  Gpu &gpu;
  StepGraphs &graphs;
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
