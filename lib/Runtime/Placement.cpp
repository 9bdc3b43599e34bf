//===- Placement.cpp - One rank's part of a whole tensor ------------------===//

#include "lib/Runtime/Placement.h"

#include "lib/Runtime/Parts.h"

namespace suffuse::runtime {

Placement::Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
                     int64_t rank, std::vector<Piece> pieces)
    : device(&device), dtype(port.dtype),
      localBytes(getLocalBytes(port, mesh, rank)),
      wholeBytes(countElements(port.sharding->shape) * getElementSize(dtype)),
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

const std::byte *Placement::copyIn(const std::byte *given, const View &view) {
  for (const Piece &piece : view.pieces)
    device->copy(getOwnMemory(), given,
                 {piece, view.strides, local.strides, getElementSize(dtype)});
  return getOwnMemory();
}

const std::byte *Placement::read(const std::byte *given, Holding holding) {
  std::optional<int64_t> offset = findInPlace(given, getView(holding));
  return offset ? given + *offset : copyIn(given, getView(holding));
}

const std::byte *Placement::read(WeightReader &reader, size_t index) {
  kept.reset();
  if (localBytes == 0)
    return getOwnMemory();
  std::shared_ptr<const std::byte> given = reader.read(index);
  std::optional<int64_t> offset = findInPlace(given.get(), whole);
  if (!offset || (localBytes < wholeBytes && !reader.isFreeToHold(index)))
    return copyIn(given.get(), whole);
  ownMemory.reset();
  kept = std::move(given);
  return kept.get() + *offset;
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
