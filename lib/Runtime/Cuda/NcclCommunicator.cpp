//===- NcclCommunicator.cpp - Exchanges between ranks with a GPU each -----===//

#include "lib/Runtime/Cuda/NcclCommunicator.h"

#include "lib/Runtime/Instructions.h"

#include <utility>

namespace suffuse::runtime {

void runAsGroup(const Gpu &gpu, std::string_view subject,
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

bool hasTraffic(const fb::BundleT &bundle) {
  Mesh mesh = fromSchema(*bundle.mesh);
  return std::ranges::any_of(bundle.exchanges, [&](const auto &exchange) {
    return !isLocal(mesh, fromSchema(*exchange->from),
                    fromSchema(*exchange->to));
  });
}

NcclCommunicator::NcclCommunicator(const fb::BundleT &bundle, int64_t rank,
                                   Device &anyDevice, Executable &executable)
    : bundle(bundle), device(static_cast<CudaDevice &>(anyDevice)),
      gpu(device.getGpu()),
      graphs(static_cast<CudaExecutable &>(executable).getGraphs()),
      routes(findRoutes(bundle, rank)), peerExchanges(routes.size()) {
  for (size_t i = 0; i < routes.size(); ++i) {
    for (const Route::Leg &leg : routes[i].outgoing)
      receivers.insert(leg.peer);
    for (const Route::Leg &leg : routes[i].incoming)
      senders.insert(leg.peer);
    peerExchanges[i].peers = routes[i].listPeers();
    if (peerExchanges[i].peers.empty())
      continue;
    peerExchanges[i].arrival = gpu.makeEvent();
    // A greeting takes one byte to send, and one for each sender.
    staging.reserve(1 + std::ssize(bundle.ranks));
  }
  forEachAction<fb::StartT>(bundle.programs[bundle.ranks[rank]->program]->call,
                            [&](const fb::StartT &start) {
                              staging.reserve(
                                  MessagePlan(routes[start.exchange],
                                              getStrides(start.source),
                                              getStrides(start.target))
                                      .stagingBytes);
                            });
  staging.allocate(gpu);
  getConnection().graphs.insert(&graphs);
}

NcclCommunicator::~NcclCommunicator() { getConnection().graphs.erase(&graphs); }

void NcclCommunicator::setLimit(const WaitLimit &newLimit) {
  limit = getConnection().limit = newLimit;
}

void NcclCommunicator::start(int64_t exchange, const Endpoints &ends) {
  if (!peerExchanges[exchange].peers.empty())
    graphs.submit([&] { enqueue(exchange, ends); },
                  {[this, exchange] {
                     awaitPeers(exchange, peerExchanges[exchange].peers);
                   },
                   [this, exchange] {
                     awaitPeers(exchange, peerExchanges[exchange].peers);
                     bytesSent += routes[exchange].bytesSent;
                   }});
  copyOwnPieces(device, routes[exchange], ends);
}

void NcclCommunicator::wait(int64_t exchange) {
  const PeerExchange &own = peerExchanges[exchange];
  if (own.arrival)
    gpu.call(gpu.driver.cuStreamWaitEvent, gpu.getStream(), own.arrival.get(),
             0);
}

int64_t NcclCommunicator::takeBytesSent() {
  return std::exchange(bytesSent, 0);
}

void NcclCommunicator::post(const auto &function, const Message &message,
                            std::byte *tensor) const {
  gpu.callFor(fmt::format("{} bytes with rank {}", message.bytes, message.peer),
              function,
              (message.isStaged ? staging.get() : tensor) + message.offset,
              message.bytes, ncclUint8, message.peer, getConnection().get(),
              gpu.getSideStream());
}

void NcclCommunicator::greetPeers() const {
  for (int64_t peer : receivers)
    post(NcclApi::get().ncclSend, {peer, 1, true, 0}, nullptr);
  for (int64_t peer : senders)
    post(NcclApi::get().ncclRecv, {peer, 1, true, 1 + peer}, nullptr);
}

void NcclCommunicator::enqueue(int64_t index, const Endpoints &ends) {
  MessagePlan plan(routes[index], ends.sourceStrides, ends.targetStrides);
  CUstream stream = gpu.getSideStream();
  gpu.order(gpu.getStream(), stream);
  for (const StridedCopy &packing : plan.packings)
    device.getCopyKernel().run(staging.get(), ends.source, packing, stream);
  std::string subject = fmt::format("{} #{}, which sends {} bytes,",
                                    getName(bundle.exchanges[index]->kind),
                                    index, routes[index].bytesSent);
  runAsGroup(gpu, subject, [&] {
    for (const Message &message : plan.sends)
      post(NcclApi::get().ncclSend, message,
           const_cast<std::byte *>(ends.source));
    for (const Message &message : plan.receives)
      post(NcclApi::get().ncclRecv, message, ends.target);
  });
  for (const StridedCopy &unpacking : plan.unpackings)
    device.getCopyKernel().run(ends.target, staging.get(), unpacking, stream);
  gpu.call(gpu.driver.cuEventRecord, peerExchanges[index].arrival.get(),
           stream);
}

} // namespace suffuse::runtime
