//===- Placement.cpp - One rank's part of a whole tensor ------------------===//

#include "lib/Runtime/Placement.h"

#include "lib/Runtime/Parts.h"

#include <utility>

namespace suffuse::runtime {

Placement::Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
                     int64_t rank, std::vector<Piece> pieces)
    : device(&device), dtype(port.dtype),
      localBytes(getLocalBytes(port, mesh, rank)),
      whole{getRowMajorStrides(port.sharding->shape), std::move(pieces)} {
  Part part = findPart(port, mesh, rank);
  ranges = part.ranges;
  local = {getRowMajorStrides(part.shape),
           listPieces(makeWholePart(part.shape))};
}

void Placement::allocateEarly() {
  if (!device->canAddress(this, sizeof *this))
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

std::optional<StridedCopy> Placement::findBox(const std::byte *given,
                                              const View &view) const {
  int64_t elementSize = getElementSize(dtype);
  if (isFixed || view.pieces.size() != 1 ||
      reinterpret_cast<uintptr_t>(given) % elementSize != 0)
    return std::nullopt;
  StridedCopy plan(view.pieces.front(), view.strides, local.strides,
                   elementSize);
  if (plan.getByteCount() != localBytes)
    return std::nullopt;
  return plan;
}

bool Placement::isBoxIn(const std::byte *given, Holding holding) const {
  return holding != Holding::Part && findBox(given, whole);
}

std::optional<int64_t> Placement::findInPlace(const std::byte *given,
                                              const View &view) const {
  std::optional<StridedCopy> box = findBox(given, view);
  if (!box || (box->getRunBytes() != localBytes && !allowsGaps) ||
      !device->canAddress(given + box->getSourceOffset(), localBytes))
    return std::nullopt;
  return box->getSourceOffset();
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

const std::byte *Placement::read(WeightReader &reader, size_t index,
                                 WeightStore &store) {
  if (localBytes == 0)
    return getOwnMemory();
  key = {reader.getIdentity(index), dtype, ranges};
  parked.reset();
  std::shared_ptr<WeightPart> old = std::exchange(kept, store.find(key));
  if (kept)
    return kept->address;
  // The new value goes where the old one was, if no other program reads that.
  if (old.use_count() == 1)
    ownMemory = std::move(old->own);
  old.reset();

  SharedBytes given = reader.read(index);
  const View &view = getView(reader.getHolding(index));
  std::optional<int64_t> offset = findInPlace(given.get(), view);
  auto part = std::make_shared<WeightPart>();
  if (offset) {
    ownMemory.reset();
    *part = {given.get() + *offset, nullptr, given};
  } else {
    part->address = copyIn(given.get(), view);
    part->own = std::move(ownMemory);
  }
  store.add(key, part);
  kept = std::move(part);
  return kept->address;
}

void Placement::park() {
  if (!kept || !kept->own)
    return;
  if (!kept->parked) {
    Allocation copy = allocateHostMemory(localBytes);
    device->copy(copy.get(), kept->address, StridedCopy(localBytes));
    kept->parked = std::move(copy);
  }
  parked = std::exchange(kept, nullptr)->parked;
}

const std::byte *Placement::unpark(WeightStore &store) {
  if (parked)
    kept = store.find(key);
  if (parked && !kept) {
    const std::byte *address = copyIn(parked.get(), local);
    kept = std::make_shared<WeightPart>(
        WeightPart{address, std::move(ownMemory), nullptr, parked});
    store.add(key, kept);
  }
  parked.reset();
  return kept ? kept->address : getOwnMemory();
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
