//===- Graphs.cpp - Replays a call's segments as CUDA graphs --------------===//

#include "lib/Runtime/Cuda/Graphs.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <utility>

namespace suffuse::runtime {

void Graphs::run(const SegmentKey &key, const std::function<void()> &body) {
  if (std::exchange(addressVersion, key.addressVersion) != key.addressVersion)
    clear();
  auto entry = segments.find(key);
  if (entry == segments.end()) {
    Segment segment;
    Owned<Segment *> noting(fresh = &segment,
                            [this](Segment *) { fresh = nullptr; });
    body();
    segments.emplace(key, std::move(segment));
    return;
  }

  Segment &segment = entry->second;
  if (!segment.graph && ++segment.runs >= segment.captureAt) {
    segment.graph = capture(body);
    if (!haveAllCaptured(segment)) {
      segment.graph.reset();
      segment.captureAt *= 2;
    }
  }
  if (!segment.graph)
    return body();
  if (!segment.contacts.empty()) {
    // Another program of the session may just have greeted its peers.
    gpu.order(gpu.getSideStream(), gpu.getStream());
    peers->meet(segment.contacts, /*isReady=*/true);
    peers->countSent(segment.bytesSent);
  }
  gpu.call(gpu.driver.cuGraphLaunch, segment.graph.get(), gpu.getStream());
}

void Graphs::noteExchange(std::span<const Contact> contacts,
                          int64_t bytesSent) {
  if (!fresh)
    return;
  fresh->bytesSent += bytesSent;
  for (const Contact &contact : contacts)
    if (!std::ranges::count(fresh->contacts, contact.peer, &Contact::peer))
      fresh->contacts.push_back(contact);
}

/// Bad news goes one rank further in each round.
bool Graphs::haveAllCaptured(const Segment &segment) const {
  bool haveAll = segment.graph != nullptr;
  if (!segment.contacts.empty())
    for (int64_t round = 1; round < peers->getRankCount(); ++round)
      haveAll = peers->meet(segment.contacts, haveAll);
  return haveAll;
}

Owned<CUgraphExec> Graphs::capture(const std::function<void()> &body) {
  const DriverApi &driver = gpu.driver;
  std::shared_lock lock(captures);
  // The default mode would restrict the threads of the other ranks too.
  gpu.call(driver.cuStreamBeginCapture, gpu.getStream(),
           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  CUgraph captured = nullptr;
  try {
    isInCapture = true;
    body();
    isInCapture = false;
    CUresult status =
        driver.cuStreamEndCapture.address(gpu.getStream(), &captured);
    if (status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
      return nullptr;
    if (status != CUDA_SUCCESS)
      gpu.failCall(driver.cuStreamEndCapture.name, "", describeStatus(status));
  } catch (...) {
    isInCapture = false;
    if (discardCapture())
      return nullptr;
    throw;
  }
  Owned<CUgraph> owner(captured, driver.cuGraphDestroy.address);
  return gpu.create(driver.cuGraphInstantiateWithFlags,
                    driver.cuGraphExecDestroy, captured,
                    CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
}

/// Ignores failures, which would only hide the one that ended the capture.
bool Graphs::discardCapture() const {
  const DriverApi &driver = gpu.driver;
  auto getStatus = [&](CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    driver.cuStreamIsCapturing.address(stream, &status);
    return status;
  };
  if (getStatus(gpu.getSideStream()) == CU_STREAM_CAPTURE_STATUS_ACTIVE)
    ignoreFailure([&] { gpu.order(gpu.getSideStream(), gpu.getStream()); });
  CUstreamCaptureStatus status = getStatus(gpu.getStream());
  CUgraph graph = nullptr;
  if (status != CU_STREAM_CAPTURE_STATUS_NONE)
    driver.cuStreamEndCapture.address(gpu.getStream(), &graph);
  if (graph)
    driver.cuGraphDestroy.address(graph);
  return status == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

} // namespace suffuse::runtime
