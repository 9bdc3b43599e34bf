//===- NcclNetwork.cpp - Exchanges between ranks with a GPU each ----------===//

#include "lib/Runtime/Comm/NcclNetwork.h"

#include "lib/Bundle/Fail.h"
#include "lib/Runtime/Comm/Doorbell.h"
#include "lib/Runtime/Comm/NcclMessages.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/IgnoreFailure.h"
#include "lib/Runtime/Instructions.h"

#include <utility>

namespace suffuse::runtime {

struct alignas(64) NcclNetwork::Member {
  /// For each exchange: the rank's part, and the meetings that it has come to.
  std::vector<Route> routes;
  std::vector<std::atomic<uint64_t>> meetings;
  /// Of all its exchanges together.
  std::set<int64_t> receivers, senders;
  Doorbell doorbell;
  Connection *connection = nullptr;
};

/// Runs the sends and receives of `body` together, so that none waits for
/// another.
static void runAsGroup(const Gpu &gpu, const auto &subject,
                       const std::function<void()> &body) {
  const NcclApi &nccl = NcclApi::get();
  gpu.callFor(subject, nccl.ncclGroupStart);
  try {
    body();
  } catch (...) {
    // After a failed call this launches nothing, and only closes the group.
    nccl.ncclGroupEnd.address();
    throw;
  }
  gpu.callFor(subject, nccl.ncclGroupEnd);
}

class NcclNetwork::Connection final : public Communicator {
public:
  Connection(NcclNetwork &network, int64_t rank, CudaDevice &device)
      : network(network), bundle(network.bundle), rank(rank),
        self(*network.members[rank]), device(device), gpu(device.getGpu()),
        arrivals(bundle.exchanges.size()) {
    // A greeting takes one byte for each sender, and one to send.
    if (!self.receivers.empty() || !self.senders.empty())
      staging.reserve(std::ssize(network.members) + 1);
    forEachAction<fb::StartT>(
        bundle.programs[bundle.ranks[rank]->program]->call,
        [&](const fb::StartT &start) {
          const Route &route = self.routes[start.exchange];
          staging.reserve(MessagePlan(*bundle.exchanges[start.exchange], route,
                                      getStrides(start.source),
                                      getStrides(start.target))
                              .stagingBytes);
          if (!route.peers.empty())
            arrivals[start.exchange] = gpu.makeEvent();
        });
    staging.allocate(gpu);
    self.connection = this;
  }

  ~Connection() override {
    ignoreFailure([&] { abandon(); });
  }

  void start(int64_t exchange, const Endpoints &ends) override {
    const Route &route = self.routes[exchange];
    if (!route.peers.empty())
      device.getGraphs().submit([&] { trade(exchange, ends); },
                                {[this, exchange] { meetPeers(exchange); },
                                 [this, exchange] {
                                   meetPeers(exchange);
                                   bytesSent += self.routes[exchange].bytesSent;
                                 }});
    for (const Piece &piece : route.ownPieces) {
      StridedCopy plan(piece, ends.sourceStrides, ends.targetStrides,
                       getElementSize(bundle.exchanges[exchange]->dtype));
      if (!plan.isInPlace(ends.target, ends.source))
        device.copy(ends.target, ends.source, plan);
    }
  }

  void wait(int64_t exchange) override {
    if (arrivals[exchange])
      gpu.call(gpu.driver.cuStreamWaitEvent, gpu.getStream(),
               arrivals[exchange].get(), 0);
  }

  int64_t takeBytesSent() override { return std::exchange(bytesSent, 0); }

  /// Also serves at a normal end, when nothing is left to abort.
  void abandon() override {
    bytesSent = 0;
    gpu.setWatchdog({});
    // NCCL keeps a communicator until every graph that uses it is gone.
    device.getGraphs().clear();
    if (!handle)
      return;
    NcclApi::get().ncclCommAbort.address(std::exchange(handle, nullptr));
    // The last rank to abort cleans up on the GPUs of all.
    gpu.makeCurrent();
  }

  const Gpu &getGpu() const { return gpu; }

  void adopt(ncclComm_t communicator) {
    handle = communicator;
    gpu.setWatchdog([this](auto waited) { watch(waited); });
  }

  /// Trades one meaningless byte with each peer, within a group.
  void greetPeers() const {
    int64_t ownByte = std::ssize(network.members);
    for (int64_t peer : self.receivers)
      post(NcclApi::get().ncclSend, {peer, 1, true, ownByte}, nullptr);
    for (int64_t peer : self.senders)
      post(NcclApi::get().ncclRecv, {peer, 1, true, peer}, nullptr);
  }

private:
  void meetPeers(int64_t exchange) {
    uint64_t meeting = ++self.meetings[exchange];
    const std::vector<int64_t> &peers = self.routes[exchange].peers;
    for (int64_t peer : peers)
      network.members[peer]->doorbell.ring();
    for (int64_t peer : peers) {
      auto hasCome = [&] {
        return network.members[peer]->meetings[exchange] >= meeting;
      };
      if (!self.doorbell.waitUntil(hasCome, limit, network.maySpin))
        throw MissingPeer{exchange, peer};
    }
  }

  void trade(int64_t index, const Endpoints &ends) const {
    const fb::ExchangeT &exchange = *bundle.exchanges[index];
    const Route &route = self.routes[index];
    MessagePlan plan(exchange, route, ends.sourceStrides, ends.targetStrides);
    CUstream stream = gpu.getSideStream();
    gpu.order(gpu.getStream(), stream);
    for (const StridedCopy &packing : plan.packings)
      device.getCopyKernel().run(staging.get(), ends.source, packing, stream);
    std::string subject = fmt::format("{} #{}, which sends {} bytes,",
                                      exchange.kind, index, route.bytesSent);
    runAsGroup(gpu, subject, [&] {
      for (const Message &message : plan.sends)
        post(NcclApi::get().ncclSend, message,
             const_cast<std::byte *>(ends.source));
      for (const Message &message : plan.receives)
        post(NcclApi::get().ncclRecv, message, ends.target);
    });
    for (const StridedCopy &unpacking : plan.unpackings)
      device.getCopyKernel().run(ends.target, staging.get(), unpacking, stream);
    gpu.call(gpu.driver.cuEventRecord, arrivals[index].get(), stream);
  }

  void post(const auto &function, const Message &message,
            std::byte *tensor) const {
    gpu.callFor(
        fmt::format("{} bytes with rank {}", message.bytes, message.peer),
        function, (message.isStaged ? staging.get() : tensor) + message.offset,
        message.bytes, ncclUint8, message.peer, handle, gpu.getSideStream());
  }

  /// Ends a wait for the GPU that a peer's GPU may never end.
  void watch(std::chrono::duration<double> waited) const {
    if (limit.stop.stop_requested())
      fail("rank {} was stopped", rank);
    const auto &getError = NcclApi::get().ncclCommGetAsyncError;
    ncclResult_t error = ncclSuccess;
    gpu.call(getError, handle, &error);
    if (error != ncclSuccess)
      gpu.failCall("an exchange through NCCL", "", describeStatus(error));
    if (waited > limit.timeout)
      fail("rank {} waited {:g} s for GPU {}, which is still computing or "
           "waits for another in an exchange",
           rank, limit.timeout.count(), gpu.getOrdinal());
  }

  NcclNetwork &network;
  const fb::BundleT &bundle;
  int64_t rank;
  Member &self;
  CudaDevice &device;
  Gpu &gpu;
  Scratch staging;
  /// For each exchange with peers: when its target is complete.
  std::vector<Owned<CUevent>> arrivals;
  ncclComm_t handle = nullptr;
  int64_t bytesSent = 0;
};

NcclNetwork::NcclNetwork(const fb::BundleT &bundle, bool maySpin)
    : bundle(bundle), maySpin(maySpin) {
  Mesh mesh = fromSchema(*bundle.mesh);
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank)
    members.emplace_back(std::make_unique<Member>())->meetings =
        std::vector<std::atomic<uint64_t>>(bundle.exchanges.size());
  for (const auto &exchange : bundle.exchanges) {
    std::vector<Route> routes = findRoutes(*exchange, mesh);
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
      for (const Route::Leg &leg : routes[rank].outgoing) {
        members[rank]->receivers.insert(leg.peer);
        members[leg.peer]->senders.insert(rank);
      }
      members[rank]->routes.push_back(std::move(routes[rank]));
    }
  }
}

NcclNetwork::~NcclNetwork() = default;

std::unique_ptr<Communicator> NcclNetwork::connect(int64_t rank,
                                                   Device &device) {
  return std::make_unique<Connection>(*this, rank,
                                      static_cast<CudaDevice &>(device));
}

/// NCCL connects two ranks when they first trade, and blocks each until the
/// other comes. Here one thread does that for all, so a failure strands nobody.
void NcclNetwork::open() {
  std::vector<int> ordinals;
  bool hasTraffic = false;
  for (const auto &member : members) {
    std::ranges::fill(member->meetings, 0);
    ordinals.push_back(member->connection->getGpu().getOrdinal());
    hasTraffic |= !member->receivers.empty();
  }
  if (!hasTraffic)
    return;

  const Gpu &gpu = members.front()->connection->getGpu();
  std::string subject = fmt::format("GPUs {}", fmt::join(ordinals, ", "));
  try {
    std::vector<ncclComm_t> handles(members.size());
    gpu.callFor(subject, NcclApi::get().ncclCommInitAll, handles.data(),
                handles.size(), ordinals.data());
    for (size_t rank = 0; rank < members.size(); ++rank)
      members[rank]->connection->adopt(handles[rank]);
    runAsGroup(gpu, subject, [&] {
      for (const auto &member : members)
        member->connection->greetPeers();
    });
  } catch (...) {
    ignoreFailure([&] { gpu.makeCurrent(); });
    throw;
  }
  gpu.makeCurrent();
}

} // namespace suffuse::runtime
