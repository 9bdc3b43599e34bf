//===- NcclCommunicator.cpp - Exchanges between ranks with a GPU each -----===//

#include "lib/Runtime/Cuda/NcclCommunicator.h"

#include "lib/Runtime/Instructions.h"

#include <utility>

namespace suffuse::runtime {

static MessagePlan planMessages(const Route &route,
                                std::span<const int64_t> sourceStrides,
                                std::span<const int64_t> targetStrides) {
  if (route.isEvenGather && !route.outgoing.empty())
    return MessagePlan::gather(route, sourceStrides, targetStrides);
  return {route, sourceStrides, targetStrides};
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
    for (int64_t peer : routes[i].listPeers())
      peerExchanges[i].contacts.push_back({peer, static_cast<int64_t>(i)});
    if (peerExchanges[i].contacts.empty())
      continue;
    peerExchanges[i].arrival = gpu.makeEvent();
    // A greeting takes one byte to send, and one for each sender.
    staging.reserve(1 + std::ssize(bundle.ranks));
  }
  forEachAction<fb::StartT>(bundle.programs[bundle.ranks[rank]->program]->call,
                            [&](const fb::StartT &start) {
                              staging.reserve(
                                  planMessages(routes[start.exchange],
                                               getStrides(start.source),
                                               getStrides(start.target))
                                      .stagingBytes);
                            });
  staging.allocate(gpu);
  getConnection().graphs.insert(&graphs);
  graphs.setPeers(this);
}

NcclCommunicator::~NcclCommunicator() { getConnection().graphs.erase(&graphs); }

void NcclCommunicator::setLimit(const WaitLimit &newLimit) {
  limit = getConnection().limit = newLimit;
}

static void addCopies(std::vector<CopyKernel::Copy> &copies, std::byte *target,
                      const std::byte *source,
                      std::span<const StridedCopy> plans) {
  for (const StridedCopy &plan : plans)
    copies.push_back({target, source, plan});
}

void NcclCommunicator::start(int64_t exchange, const Endpoints &ends) {
  std::span<const Contact> contacts = peerExchanges[exchange].contacts;
  if (contacts.empty())
    return copyOwnPieces(device, routes[exchange], ends);
  if (graphs.isCapturing())
    return enqueue(exchange, ends);
  graphs.noteExchange(contacts, routes[exchange].bytesSent);
  meet(contacts, /*isReady=*/true);
  enqueue(exchange, ends);
  meet(contacts, /*isReady=*/true);
  countSent(routes[exchange].bytesSent);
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

std::byte *NcclCommunicator::locate(const Message &message,
                                    const std::byte *tensor) const {
  return (message.isStaged ? staging.get() : const_cast<std::byte *>(tensor)) +
         message.offset;
}

void NcclCommunicator::post(const auto &function, const Message &message,
                            const std::byte *tensor) const {
  getConnection().begin(
      fmt::format("{} bytes with rank {}", message.bytes, message.peer),
      function, locate(message, tensor), message.bytes, ncclUint8, message.peer,
      getConnection().get(), gpu.getSideStream());
}

void NcclCommunicator::greetPeers() const {
  for (int64_t peer : receivers)
    post(NcclApi::get().ncclSend, {peer, 1, true, 0}, nullptr);
  for (int64_t peer : senders)
    post(NcclApi::get().ncclRecv, {peer, 1, true, 1 + peer}, nullptr);
}

void NcclCommunicator::enqueue(int64_t index, const Endpoints &ends) {
  const NcclApi &nccl = NcclApi::get();
  const Route &route = routes[index];
  MessagePlan plan =
      planMessages(route, ends.sourceStrides, ends.targetStrides);
  std::vector<CopyKernel::Copy> before, after, beside;
  addCopies(before, staging.get(), ends.source, plan.packings);
  addCopies(after, ends.target, staging.get(), plan.unpackings);
  // What stays on the rank joins a launch that is needed anyway.
  if (!route.isEvenGather)
    addCopies(!before.empty()  ? before
              : !after.empty() ? after
                               : beside,
              ends.target, ends.source, listOwnCopies(route, ends));

  CUstream stream = gpu.getSideStream();
  gpu.order(gpu.getStream(), stream);
  device.getCopyKernel().run(before, stream);
  std::string subject = fmt::format("{} #{}, which sends {} bytes,",
                                    getName(bundle.exchanges[index]->kind),
                                    index, route.bytesSent);
  getConnection().runGroup(subject, [&] {
    if (route.isEvenGather)
      return getConnection().begin(
          subject, nccl.ncclAllGather, locate(plan.sends[0], ends.source),
          locate(plan.receives[0], ends.target), plan.sends[0].bytes, ncclUint8,
          getConnection().get(), stream);
    for (const Message &message : plan.sends)
      post(nccl.ncclSend, message, ends.source);
    for (const Message &message : plan.receives)
      post(nccl.ncclRecv, message, ends.target);
  });
  device.getCopyKernel().run(after, stream);
  gpu.call(gpu.driver.cuEventRecord, peerExchanges[index].arrival.get(),
           stream);
  device.getCopyKernel().run(beside, gpu.getStream());
}

} // namespace suffuse::runtime
