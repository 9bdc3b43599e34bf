//===- Placement.h - One rank's part of a whole tensor --------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_PLACEMENT_H
#define SUFFUSE_LIB_RUNTIME_PLACEMENT_H

#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// Gives a rank its row-major part of an input, a weight or an output. Where
/// that part is contiguous in the whole and the device can reach it, nothing is
/// copied. Otherwise the rank gets memory of its own, once.
class Placement {
public:
  /// The rank reads its whole part.
  static Placement forReading(Device &device, const fb::PortT &port,
                              const Mesh &mesh, int64_t rank);
  /// Of the ranks that hold an element, exactly one delivers it.
  static Placement forWriting(Device &device, const fb::PortT &port,
                              const Mesh &mesh, int64_t rank);

  /// Returns the address of the part. `whole` is converted from `storedType`.
  const std::byte *read(const std::byte *whole, fb::DType storedType);
  /// Returns where the rank writes its part, before `deliver`.
  std::byte *reserve(std::byte *whole);
  void deliver(std::byte *whole);

private:
  Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
            int64_t rank);

  /// The offset of the part in `whole`, if it can be used right there.
  std::optional<int64_t> findInPlace(const std::byte *whole) const;
  std::byte *getOwnMemory();
  void readConverted(const std::byte *whole, fb::DType storedType);

  Device *device;
  fb::DType dtype;
  int64_t localBytes;
  std::vector<int64_t> wholeStrides, localStrides;
  /// Each with the whole tensor as its source, even for an output.
  std::vector<Piece> pieces;
  Allocation ownMemory;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PLACEMENT_H
