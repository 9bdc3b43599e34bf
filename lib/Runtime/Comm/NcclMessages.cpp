//===- NcclMessages.cpp - What a rank sends and receives by NCCL ----------===//

#include "lib/Runtime/Comm/NcclMessages.h"

#include "lib/Runtime/Cuda/Scratch.h"

#include <ranges>
#include <set>

namespace suffuse::runtime {

std::vector<Route> findRoutes(const fb::ExchangeT &exchange, const Mesh &mesh) {
  Sharding from = fromSchema(*exchange.from), to = fromSchema(*exchange.to);
  std::vector<Route> routes(mesh.getRankCount());
  for (int64_t receiver = 0; receiver < mesh.getRankCount(); ++receiver) {
    for (const Piece &piece : findPieces(mesh, from, to, receiver)) {
      if (piece.sender == receiver) {
        routes[receiver].ownPieces.push_back(piece);
        continue;
      }
      routes[receiver].incoming.push_back({piece.sender, piece});
      routes[piece.sender].outgoing.push_back({receiver, piece});
      routes[piece.sender].bytesSent +=
          piece.getElementCount() * getElementSize(exchange.dtype);
    }
  }
  for (Route &route : routes) {
    std::set<int64_t> peers;
    for (const auto *legs : {&route.outgoing, &route.incoming})
      for (const Route::Leg &leg : *legs)
        peers.insert(leg.peer);
    route.peers.assign(peers.begin(), peers.end());
  }
  return routes;
}

/// The copy of a box of a tensor to `offset`, where it is dense in wire order.
static StridedCopy planPacking(const fb::ExchangeT &exchange,
                               const std::vector<int64_t> &start,
                               const std::vector<int64_t> &shape,
                               std::span<const int64_t> strides,
                               int64_t offset) {
  std::vector<int64_t> wireStrides(shape.size());
  int64_t stride = 1;
  for (int64_t dim : std::views::reverse(exchange.wire_order)) {
    wireStrides[dim] = stride;
    stride *= shape[dim];
  }
  Piece box{.sourceStart = start,
            .targetStart = std::vector<int64_t>(shape.size()),
            .shape = shape};
  return StridedCopy(box, strides, wireStrides, getElementSize(exchange.dtype))
      .withTargetAt(offset);
}

MessagePlan::MessagePlan(const fb::ExchangeT &exchange, const Route &route,
                         std::span<const int64_t> sourceStrides,
                         std::span<const int64_t> targetStrides) {
  auto place = [&](int64_t peer, const StridedCopy &packing) {
    int64_t bytes = packing.getByteCount();
    if (packing.isContiguous())
      return Message{peer, bytes, false, packing.getSourceOffset()};
    stagingBytes += padToAlignment(bytes);
    return Message{peer, bytes, true, packing.getTargetOffset()};
  };

  const Piece *previous = nullptr;
  for (const auto &[peer, piece] : route.outgoing) {
    // In a gather or a broadcast, one packed piece serves every receiver.
    if (previous && previous->sourceStart == piece.sourceStart &&
        previous->shape == piece.shape) {
      sends.push_back(sends.back());
      sends.back().peer = peer;
      continue;
    }
    previous = &piece;
    StridedCopy packing = planPacking(exchange, piece.sourceStart, piece.shape,
                                      sourceStrides, stagingBytes);
    if (sends.emplace_back(place(peer, packing)).isStaged)
      packings.push_back(packing);
  }
  for (const auto &[peer, piece] : route.incoming) {
    StridedCopy packing = planPacking(exchange, piece.targetStart, piece.shape,
                                      targetStrides, stagingBytes);
    if (receives.emplace_back(place(peer, packing)).isStaged)
      unpackings.push_back(packing.getReverse());
  }
}

} // namespace suffuse::runtime
