//===- Placement.cpp - One rank's part of a whole tensor ------------------===//

#include "lib/Runtime/Placement.h"

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Parts.h"

namespace suffuse::runtime {

Placement::Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
                     int64_t rank, std::vector<Piece> pieces)
    : device(&device), dtype(port.dtype),
      localBytes(getLocalBytes(port, mesh, rank)),
      whole{getRowMajorStrides(port.sharding->shape), std::move(pieces)} {
  std::vector<int64_t> shape = findPart(port, mesh, rank).shape;
  local = {getRowMajorStrides(shape), listPieces(makeWholePart(shape))};
  // Where host memory is out of reach, a lack of memory shows while loading.
  if (!device.canAddress(&port, sizeof port))
    getOwnMemory();
}

Placement Placement::forReading(Device &device, const fb::PortT &port,
                                const Mesh &mesh, int64_t rank) {
  return {device, port, mesh, rank, listPieces(findPart(port, mesh, rank))};
}

Placement Placement::forWriting(Device &device, const fb::PortT &port,
                                const Mesh &mesh, int64_t rank) {
  return {device, port, mesh, rank, listDeliveredPieces(port, mesh, rank)};
}

std::optional<int64_t> Placement::findInPlace(const std::byte *given,
                                              const View &view) const {
  int64_t elementSize = getElementSize(dtype);
  if (view.pieces.size() != 1 ||
      reinterpret_cast<uintptr_t>(given) % elementSize != 0)
    return std::nullopt;
  StridedCopy plan(view.pieces.front(), view.strides, local.strides,
                   elementSize);
  if (plan.getRunBytes() != localBytes ||
      !device->canAddress(given + plan.getSourceOffset(), localBytes))
    return std::nullopt;
  return plan.getSourceOffset();
}

std::byte *Placement::getOwnMemory() {
  if (!ownMemory)
    ownMemory = device->allocate(localBytes);
  return ownMemory.get();
}

const std::byte *Placement::read(const std::byte *given, Holding holding,
                                 fb::DType storedType) {
  const View &view = getView(holding);
  if (storedType != dtype) {
    readConverted(given, view, storedType);
    return getOwnMemory();
  }
  if (std::optional<int64_t> offset = findInPlace(given, view))
    return given + *offset;
  for (const Piece &piece : view.pieces)
    device->copy(getOwnMemory(), given,
                 {piece, view.strides, local.strides, getElementSize(dtype)});
  return getOwnMemory();
}

void Placement::readConverted(const std::byte *given, const View &view,
                              fb::DType storedType) {
  int64_t storedSize = getElementSize(storedType);
  std::vector<std::byte> stored(localBytes / getElementSize(dtype) *
                                storedSize);
  for (const Piece &piece : view.pieces)
    StridedCopy(piece, view.strides, local.strides, storedSize)
        .run(stored.data(), given);
  std::vector<std::byte> converted = convertFloats(stored, storedType, dtype);
  device->copy(getOwnMemory(), converted.data(), StridedCopy(localBytes));
}

std::byte *Placement::reserve(std::byte *given, Holding holding) {
  std::optional<int64_t> offset = findInPlace(given, getView(holding));
  return offset ? given + *offset : getOwnMemory();
}

void Placement::deliver(std::byte *given, Holding holding) {
  const View &view = getView(holding);
  if (findInPlace(given, view))
    return;
  for (const Piece &piece : view.pieces) {
    StridedCopy plan(piece, view.strides, local.strides, getElementSize(dtype));
    device->copy(given, ownMemory.get(), plan.getReverse());
  }
}

} // namespace suffuse::runtime
