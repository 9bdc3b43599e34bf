//===- ProcessNetwork.cpp - Exchanges between ranks with a process each ---===//

#include "lib/Runtime/Job/ProcessNetwork.h"

#include "lib/Runtime/Job/Transfers.h"

#include <utility>

namespace suffuse::runtime {

namespace {
struct ProcessNetwork final : Network {
  ProcessNetwork(const fb::BundleT &bundle, ProcessGroup &job,
                 bool isHostMemory, bool maySpin)
      : bundle(bundle), job(job), isHostMemory(isHostMemory), maySpin(maySpin) {
  }

  std::unique_ptr<Communicator> connect(int64_t rank, Device &device,
                                        Executable &) override;
  // The job makes the fresh start.
  void open() override {}

  const fb::BundleT &bundle;
  ProcessGroup &job;
  bool isHostMemory, maySpin;
};

class ProcessCommunicator final : public Communicator {
public:
  ProcessCommunicator(const ProcessNetwork &network, int64_t rank,
                      Device &device)
      : device(device), stagesAll(!network.isHostMemory),
        routes(findRoutes(network.bundle, rank)),
        transfers(network.job, device, network.maySpin) {}

  void start(int64_t exchange, const Endpoints &ends) override {
    const Route &route = routes[exchange];
    if (!route.incoming.empty() || !route.outgoing.empty())
      transfers.start(exchange, getPlan(exchange, ends), ends);
    copyOwnPieces(device, route, ends);
    bytesSent += route.bytesSent;
  }

  void wait(int64_t exchange) override {
    if (std::optional<int64_t> peer = transfers.finish(exchange, limit))
      throw MissingPeer{exchange, *peer};
  }

  void abandon() override {
    bytesSent = 0;
    transfers.abandon();
  }

  void release() override { transfers.release(); }

  int64_t takeBytesSent() override { return std::exchange(bytesSent, 0); }

private:
  const MessagePlan &getPlan(int64_t exchange, const Endpoints &ends) {
    return plans
        .try_emplace(
            {exchange, ends.sourceStrides.data(), ends.targetStrides.data()},
            routes[exchange], ends.sourceStrides, ends.targetStrides, stagesAll)
        .first->second;
  }

  Device &device;
  bool stagesAll;
  std::vector<Route> routes;
  /// One for each Start instruction, whose strides lie in the bundle.
  std::map<std::tuple<int64_t, const int64_t *, const int64_t *>, MessagePlan>
      plans;
  Transfers transfers;
  int64_t bytesSent = 0;
};
} // namespace

std::unique_ptr<Communicator>
ProcessNetwork::connect(int64_t rank, Device &device, Executable &) {
  return std::make_unique<ProcessCommunicator>(*this, rank, device);
}

std::unique_ptr<Network> makeProcessNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job,
                                            bool isHostMemory, bool maySpin) {
  return std::make_unique<ProcessNetwork>(bundle, job, isHostMemory, maySpin);
}

} // namespace suffuse::runtime
