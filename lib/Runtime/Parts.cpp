//===- Parts.cpp - What one process holds of an input or an output --------===//

#include "lib/Runtime/Parts.h"

namespace suffuse::runtime {

std::vector<Port>
listPorts(const std::vector<std::unique_ptr<fb::PortT>> &stored) {
  std::vector<Port> ports;
  ports.reserve(stored.size());
  for (const auto &port : stored)
    ports.push_back(
        {port->name, static_cast<DType>(port->dtype), port->sharding->shape});
  return ports;
}

Part makeWholePart(std::span<const int64_t> shape) {
  Part part{.shape = {shape.begin(), shape.end()}};
  for (int64_t extent : shape)
    part.ranges.push_back({{0, extent}});
  return part;
}

Part findPart(const fb::PortT &port, const Mesh &mesh, int64_t rank) {
  Sharding sharding = fromSchema(*port.sharding);
  size_t dimensions = sharding.shape.size();
  Part part{.shape = sharding.getLocalShape(mesh, rank)};
  part.ranges.resize(dimensions);
  if (getLocalBytes(port, mesh, rank) == 0 && countElements(part.shape) > 0) {
    part.shape.assign(std::max<size_t>(dimensions, 1), 0);
    return part;
  }
  for (size_t dim = 0; dim < dimensions; ++dim)
    for (Interval interval : sharding.getShard(mesh, rank, dim))
      part.ranges[dim].emplace_back(interval.begin, interval.end);
  return part;
}

std::vector<Piece> listPieces(const Part &part) {
  if (countElements(part.shape) == 0)
    return {};
  std::vector<Piece> pieces(1);
  for (const auto &ranges : part.ranges) {
    std::vector<Piece> refined;
    for (const Piece &outer : pieces) {
      int64_t stored = 0;
      for (auto [begin, end] : ranges) {
        Piece &piece = refined.emplace_back(outer);
        piece.sourceStart.push_back(begin);
        piece.targetStart.push_back(stored);
        piece.shape.push_back(end - begin);
        stored += end - begin;
      }
    }
    pieces = std::move(refined);
  }
  return pieces;
}

std::vector<Piece> listDeliveredPieces(const fb::PortT &port, const Mesh &mesh,
                                       int64_t rank) {
  Sharding sharding = fromSchema(*port.sharding);
  std::vector<Piece> pieces =
      findPieces(mesh, sharding, Sharding::replicated(sharding.shape),
                 mesh.getRanks().front());
  std::erase_if(pieces,
                [&](const Piece &piece) { return piece.sender != rank; });
  for (Piece &piece : pieces)
    std::swap(piece.sourceStart, piece.targetStart);
  return pieces;
}

} // namespace suffuse::runtime
