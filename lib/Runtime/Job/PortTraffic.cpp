//===- PortTraffic.cpp - Inputs from rank 0, and outputs made whole -------===//

#include "lib/Runtime/Job/PortTraffic.h"

#include "lib/Runtime/Device.h"
#include "lib/Support/Fail.h"

#include <numeric>

namespace suffuse::runtime {

PortTraffic::PortTraffic(const fb::BundleT &bundle, ProcessGroup &job,
                         Device &device)
    : bundle(bundle), mesh(fromSchema(*bundle.mesh)), rank(job.getRank()),
      device(device), transfers(job, device, /*maySpin=*/false) {}

static Route makeEmptyRoute(const fb::PortT &port) {
  Route route{getElementSize(port.dtype),
              std::vector<int64_t>(port.sharding->shape.size())};
  std::iota(route.wireOrder.begin(), route.wireOrder.end(), 0);
  return route;
}

const PortTraffic::HostPart &PortTraffic::getPart(const fb::PortT &port) {
  HostPart &part = parts[&port];
  if (!part.memory) {
    int64_t bytes = getLocalBytes(port, mesh, rank);
    part.memory = allocateHostMemory(bytes);
    part.bytes = std::span(part.memory.get(), bytes);
    part.strides = getRowMajorStrides(
        fromSchema(*port.sharding).getLocalShape(mesh, rank));
  }
  return part;
}

void PortTraffic::move(const fb::PortT &port, const Route &route,
                       const Endpoints &ends, bool isOnGpu,
                       const WaitLimit &limit) {
  // All ranks move their ports in one order, so one tag serves.
  int64_t tag = std::ssize(bundle.exchanges);
  MessagePlan plan(route, ends.sourceStrides, ends.targetStrides, isOnGpu);
  transfers.start(tag, plan, ends);
  copyOwnPieces(device, route, ends);
  if (std::optional<int64_t> peer = transfers.finish(tag, limit))
    fail("rank {} waited {:g} s for rank {} to move '{}'", rank,
         limit.timeout.count(), *peer, port.name);
}

std::vector<InputTensor>
PortTraffic::scatter(std::span<const InputTensor> inputs,
                     const WaitLimit &limit) {
  std::vector<InputTensor> placed(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].holding != Holding::Root)
      continue;
    const fb::PortT &port = *bundle.inputs[i];
    Sharding sharding = fromSchema(*port.sharding);
    Sharding whole = Sharding::replicated(sharding.shape);
    Route route = makeEmptyRoute(port);
    // Rank 0 reads its own part from the whole.
    for (int64_t receiver = 1; receiver < mesh.getRankCount(); ++receiver) {
      for (Piece &piece : findPieces(mesh, whole, sharding, receiver)) {
        piece.sender = 0;
        route.add(rank, receiver, piece);
      }
    }

    std::vector<int64_t> wholeStrides = getRowMajorStrides(sharding.shape);
    Endpoints ends{inputs[i].bytes.data(), wholeStrides};
    if (rank != 0) {
      const HostPart &part = getPart(port);
      ends = {.target = part.bytes.data(), .targetStrides = part.strides};
      placed[i] = {part.bytes, std::nullopt, Holding::Part};
    }
    move(port, route, ends, placed[i].gpu.has_value(), limit);
  }
  return placed;
}

std::vector<OutputTensor>
PortTraffic::reserve(std::span<const OutputTensor> outputs) {
  std::vector<OutputTensor> placed(outputs.begin(), outputs.end());
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].holding != Holding::Part)
      placed[i] = {getPart(*bundle.outputs[i]).bytes, std::nullopt,
                   Holding::Part};
  return placed;
}

void PortTraffic::gather(std::span<const OutputTensor> outputs,
                         const WaitLimit &limit) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].holding == Holding::Part)
      continue;
    const fb::PortT &port = *bundle.outputs[i];
    Sharding sharding = fromSchema(*port.sharding);
    Sharding whole = Sharding::replicated(sharding.shape);
    Route route = makeEmptyRoute(port);
    int64_t receivers =
        outputs[i].holding == Holding::Root ? 1 : mesh.getRankCount();
    for (int64_t receiver = 0; receiver < receivers; ++receiver)
      for (const Piece &piece : findPieces(mesh, sharding, whole, receiver))
        route.add(rank, receiver, piece);

    const HostPart &part = getPart(port);
    std::vector<int64_t> wholeStrides = getRowMajorStrides(sharding.shape);
    move(port, route,
         {part.bytes.data(), part.strides, outputs[i].bytes.data(),
          wholeStrides},
         outputs[i].gpu.has_value(), limit);
  }
}

} // namespace suffuse::runtime
