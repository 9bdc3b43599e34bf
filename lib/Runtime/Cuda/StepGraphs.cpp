//===- StepGraphs.cpp - Replays the loop's step as a CUDA graph -----------===//

#include "lib/Runtime/Cuda/StepGraphs.h"

#include "lib/Support/Fail.h"

#include <utility>

namespace suffuse::runtime {

void StepGraphs::runStep(const StepKey &key,
                         const std::function<void()> &body) {
  if (std::exchange(addressVersion, key.addressVersion) != key.addressVersion)
    clear();
  if (warmSteps.insert(key).second)
    return body();
  auto entry = graphs.find(key);
  if (entry == graphs.end())
    entry = graphs.emplace(key, capture(body)).first;
  launch(entry->second);
}

void StepGraphs::submit(const std::function<void()> &enqueue,
                        const LaunchHooks &hooks) {
  if (capturedHooks) {
    capturedHooks->push_back(hooks);
    return enqueue();
  }
  hooks.before();
  enqueue();
  hooks.after();
}

void StepGraphs::clear() {
  graphs.clear();
  warmSteps.clear();
}

StepGraphs::Graph StepGraphs::capture(const std::function<void()> &body) {
  const DriverApi &driver = gpu.driver;
  // The default mode would restrict the threads of the other ranks too.
  gpu.call(driver.cuStreamBeginCapture, gpu.getStream(),
           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  capturedHooks.emplace();
  CUgraph captured = nullptr;
  try {
    body();
    gpu.call(driver.cuStreamEndCapture, gpu.getStream(), &captured);
  } catch (...) {
    capturedHooks.reset();
    discardCapture();
    throw;
  }
  Owned<CUgraph> owner(captured, driver.cuGraphDestroy.address);
  Graph graph{.hooks = *std::exchange(capturedHooks, std::nullopt)};
  graph.executable = gpu.create(driver.cuGraphInstantiateWithFlags,
                                driver.cuGraphExecDestroy, captured, 0);
  return graph;
}

/// Ignores failures, which would only hide the one that spoilt the capture.
void StepGraphs::discardCapture() const {
  const DriverApi &driver = gpu.driver;
  auto getStatus = [&](CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    driver.cuStreamIsCapturing.address(stream, &status);
    return status;
  };
  if (getStatus(gpu.getSideStream()) == CU_STREAM_CAPTURE_STATUS_ACTIVE)
    ignoreFailure([&] { gpu.order(gpu.getSideStream(), gpu.getStream()); });
  CUgraph graph = nullptr;
  if (getStatus(gpu.getStream()) != CU_STREAM_CAPTURE_STATUS_NONE)
    driver.cuStreamEndCapture.address(gpu.getStream(), &graph);
  if (graph)
    driver.cuGraphDestroy.address(graph);
}

void StepGraphs::launch(const Graph &graph) const {
  // The graph's exchanges must follow any that began before the loop.
  if (!graph.hooks.empty())
    gpu.order(gpu.getSideStream(), gpu.getStream());
  for (const LaunchHooks &each : graph.hooks)
    each.before();
  gpu.call(gpu.driver.cuGraphLaunch, graph.executable.get(), gpu.getStream());
  for (const LaunchHooks &each : graph.hooks)
    each.after();
}

} // namespace suffuse::runtime
