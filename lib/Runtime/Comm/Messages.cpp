//===- Messages.cpp - What a rank sends and receives in an exchange -------===//

#include "lib/Runtime/Comm/Messages.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

namespace suffuse::runtime {

void Route::add(int64_t rank, int64_t receiver, const Piece &piece) {
  if (receiver == rank && piece.sender == rank) {
    ownPieces.push_back(piece);
  } else if (receiver == rank) {
    incoming.push_back({piece.sender, piece});
  } else if (piece.sender == rank) {
    outgoing.push_back({receiver, piece});
    bytesSent += piece.getElementCount() * elementSize;
  }
}

std::vector<int64_t> Route::listPeers() const {
  std::set<int64_t> peers;
  for (const auto *legs : {&outgoing, &incoming})
    for (const Leg &leg : *legs)
      peers.insert(leg.peer);
  return {peers.begin(), peers.end()};
}

static Route findRoute(const Mesh &mesh, const Sharding &from,
                       const Sharding &to, fb::DType dtype, int64_t rank) {
  Route route{.elementSize = getElementSize(dtype), .isEvenGather = true};
  // What rank 0 gets from each.
  std::map<int64_t, Piece> first;
  for (int64_t receiver = 0; receiver < mesh.getRankCount(); ++receiver) {
    std::vector<Piece> pieces = findPieces(mesh, from, to, receiver);
    for (const Piece &piece : pieces) {
      route.add(rank, receiver, piece);
      const Piece &model = first.try_emplace(piece.sender, piece).first->second;
      route.isEvenGather =
          route.isEvenGather && piece.sourceStart == model.sourceStart &&
          piece.shape == pieces.front().shape && piece.shape == model.shape;
    }
    route.isEvenGather = route.isEvenGather &&
                         std::ssize(pieces) == mesh.getRankCount() &&
                         first.size() == pieces.size();
  }
  return route;
}

std::vector<Route> findRoutes(const fb::BundleT &bundle, int64_t rank) {
  Mesh mesh = fromSchema(*bundle.mesh);
  std::vector<Route> routes;
  // Finding a route takes the pieces of all ranks, and a model's blocks repeat.
  std::map<std::tuple<Sharding, Sharding, fb::DType>, size_t> known;
  for (const auto &exchange : bundle.exchanges) {
    auto [entry, isNew] =
        known.try_emplace({fromSchema(*exchange->from),
                           fromSchema(*exchange->to), exchange->dtype},
                          routes.size());
    const auto &[from, to, dtype] = entry->first;
    Route route =
        isNew ? findRoute(mesh, from, to, dtype, rank) : routes[entry->second];
    route.wireOrder = exchange->wire_order;
    routes.push_back(std::move(route));
  }
  return routes;
}

/// The copy of a box of a tensor to `offset`, where it is dense in wire order.
static StridedCopy planPacking(const Route &route,
                               const std::vector<int64_t> &start,
                               const std::vector<int64_t> &shape,
                               std::span<const int64_t> strides,
                               int64_t offset) {
  std::vector<int64_t> wireStrides(shape.size());
  int64_t stride = 1;
  for (int64_t dim : std::views::reverse(route.wireOrder)) {
    wireStrides[dim] = stride;
    stride *= shape[dim];
  }
  Piece box{.sourceStart = start,
            .targetStart = std::vector<int64_t>(shape.size()),
            .shape = shape};
  return StridedCopy(box, strides, wireStrides, route.elementSize)
      .withTargetAt(offset);
}

MessagePlan::MessagePlan(const Route &route,
                         std::span<const int64_t> sourceStrides,
                         std::span<const int64_t> targetStrides,
                         bool stagesAll) {
  auto place = [&](int64_t peer, const StridedCopy &packing) {
    int64_t bytes = packing.getByteCount();
    if (packing.isContiguous() && !stagesAll)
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
    StridedCopy packing = planPacking(route, piece.sourceStart, piece.shape,
                                      sourceStrides, stagingBytes);
    if (sends.emplace_back(place(peer, packing)).isStaged)
      packings.push_back(packing);
  }
  for (const auto &[peer, piece] : route.incoming) {
    StridedCopy packing = planPacking(route, piece.targetStart, piece.shape,
                                      targetStrides, stagingBytes);
    if (receives.emplace_back(place(peer, packing)).isStaged)
      unpackings.push_back(packing.getReverse());
  }
}

MessagePlan MessagePlan::gather(const Route &route,
                                std::span<const int64_t> sourceStrides,
                                std::span<const int64_t> targetStrides) {
  MessagePlan plan(
      {route.elementSize, route.wireOrder, {}, {route.outgoing[0]}},
      sourceStrides, targetStrides);
  std::vector<Piece> pieces = route.ownPieces;
  for (const Route::Leg &leg : route.incoming)
    pieces.push_back(leg.piece);
  std::ranges::sort(pieces, {}, &Piece::sender);

  int64_t bytes = plan.sends.front().bytes;
  bool isDirect = true;
  for (const Piece &piece : pieces) {
    int64_t offset = piece.sender * bytes;
    StridedCopy packing =
        planPacking(route, piece.targetStart, piece.shape, targetStrides,
                    plan.stagingBytes + offset);
    isDirect &= packing.isContiguous() && packing.getSourceOffset() == offset;
    plan.unpackings.push_back(packing.getReverse());
  }
  plan.receives = {{0, bytes, !isDirect, isDirect ? 0 : plan.stagingBytes}};
  if (isDirect)
    plan.unpackings.clear();
  else
    plan.stagingBytes += bytes * std::ssize(pieces);
  return plan;
}

std::vector<StridedCopy> listOwnCopies(const Route &route,
                                       const Endpoints &ends) {
  std::vector<StridedCopy> copies;
  for (const Piece &piece : route.ownPieces) {
    StridedCopy plan(piece, ends.sourceStrides, ends.targetStrides,
                     route.elementSize);
    if (!plan.isInPlace(ends.target, ends.source))
      copies.push_back(plan);
  }
  return copies;
}

void copyOwnPieces(Device &device, const Route &route, const Endpoints &ends) {
  for (const StridedCopy &plan : listOwnCopies(route, ends))
    device.copy(ends.target, ends.source, plan);
}

} // namespace suffuse::runtime
