//===- Placement.cpp - One rank's part of a whole tensor ------------------===//

#include "lib/Runtime/Placement.h"

#include "lib/Runtime/Formats/Convert.h"

namespace suffuse::runtime {

Placement::Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
                     int64_t rank)
    : device(&device), dtype(port.dtype),
      localBytes(getLocalBytes(port, mesh, rank)),
      wholeStrides(getRowMajorStrides(port.sharding->shape)),
      localStrides(getRowMajorStrides(
          fromSchema(*port.sharding).getLocalShape(mesh, rank))) {
  // Where host memory is out of reach, a lack of memory shows while loading.
  if (!device.canAddress(&port, sizeof port))
    getOwnMemory();
}

Placement Placement::forReading(Device &device, const fb::PortT &port,
                                const Mesh &mesh, int64_t rank) {
  Placement placement(device, port, mesh, rank);
  Sharding sharding = fromSchema(*port.sharding);
  placement.pieces =
      findPieces(mesh, Sharding::replicated(sharding.shape), sharding, rank);
  return placement;
}

Placement Placement::forWriting(Device &device, const fb::PortT &port,
                                const Mesh &mesh, int64_t rank) {
  Placement placement(device, port, mesh, rank);
  Sharding sharding = fromSchema(*port.sharding);
  for (Piece &piece :
       findPieces(mesh, sharding, Sharding::replicated(sharding.shape),
                  mesh.getRanks().front())) {
    if (piece.sender != rank)
      continue;
    std::swap(piece.sourceStart, piece.targetStart);
    placement.pieces.push_back(std::move(piece));
  }
  return placement;
}

std::optional<int64_t> Placement::findInPlace(const std::byte *whole) const {
  int64_t elementSize = getElementSize(dtype);
  if (pieces.size() != 1 ||
      reinterpret_cast<uintptr_t>(whole) % elementSize != 0)
    return std::nullopt;
  StridedCopy plan(pieces.front(), wholeStrides, localStrides, elementSize);
  if (plan.getRunBytes() != localBytes ||
      !device->canAddress(whole + plan.getSourceOffset(), localBytes))
    return std::nullopt;
  return plan.getSourceOffset();
}

std::byte *Placement::getOwnMemory() {
  if (!ownMemory)
    ownMemory = device->allocate(localBytes);
  return ownMemory.get();
}

const std::byte *Placement::read(const std::byte *whole, fb::DType storedType) {
  if (storedType != dtype) {
    readConverted(whole, storedType);
    return getOwnMemory();
  }
  if (std::optional<int64_t> offset = findInPlace(whole))
    return whole + *offset;
  for (const Piece &piece : pieces)
    device->copy(getOwnMemory(), whole,
                 {piece, wholeStrides, localStrides, getElementSize(dtype)});
  return getOwnMemory();
}

void Placement::readConverted(const std::byte *whole, fb::DType storedType) {
  int64_t storedSize = getElementSize(storedType);
  std::vector<std::byte> stored(localBytes / getElementSize(dtype) *
                                storedSize);
  for (const Piece &piece : pieces)
    StridedCopy(piece, wholeStrides, localStrides, storedSize)
        .run(stored.data(), whole);
  std::vector<std::byte> converted = convertFloats(stored, storedType, dtype);
  device->copy(getOwnMemory(), converted.data(), StridedCopy(localBytes));
}

std::byte *Placement::reserve(std::byte *whole) {
  std::optional<int64_t> offset = findInPlace(whole);
  return offset ? whole + *offset : getOwnMemory();
}

void Placement::deliver(std::byte *whole) {
  if (findInPlace(whole))
    return;
  for (const Piece &piece : pieces) {
    StridedCopy plan(piece, wholeStrides, localStrides, getElementSize(dtype));
    device->copy(whole, ownMemory.get(), plan.getReverse());
  }
}

} // namespace suffuse::runtime
