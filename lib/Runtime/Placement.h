//===- Placement.h - One rank's part of a whole tensor --------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_PLACEMENT_H
#define SUFFUSE_LIB_RUNTIME_PLACEMENT_H

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Weights.h"

namespace suffuse::runtime {

/// Gives a rank its row-major part of an input, a weight or an output. Where
/// that part is contiguous in what the caller gives and the device can reach
/// it, nothing is copied. Otherwise the rank gets memory of its own, once.
class Placement {
public:
  /// The rank reads its whole part.
  static Placement forReading(Device &device, const fb::PortT &port,
                              const Mesh &mesh, int64_t rank);
  /// Of the ranks that hold an element, exactly one delivers it.
  static Placement forWriting(Device &device, const fb::PortT &port,
                              const Mesh &mesh, int64_t rank);

  /// From now on it always uses memory of its own, whose address stays.
  void fixAddress() { isFixed = true; }
  /// Where host memory is out of reach, has a lack of memory show at once.
  void allocateEarly();
  /// Lets go of its memory, and of a weight's value.
  void release() {
    ownMemory.reset();
    kept.reset();
    parked.reset();
  }

  /// Whether the part is one box in `given`, which the device can reach.
  bool isBoxIn(const std::byte *given, Holding holding) const;
  /// Whether such a box is used there even if it has gaps.
  void allowGaps(bool allows) { allowsGaps = allows; }

  /// Returns the address of the part.
  const std::byte *read(const std::byte *given, Holding holding);
  /// The same for a weight that `reader` has. It keeps the part, which it takes
  /// from `store` if another program has that value.
  const std::byte *read(WeightReader &reader, size_t index, WeightStore &store);
  /// Moves that part to host memory if the rank has a copy of its own, and
  /// back.
  void park();
  const std::byte *unpark(WeightStore &store);
  /// Returns where the rank writes its part, before `deliver`.
  std::byte *reserve(std::byte *given, Holding holding);
  void deliver(std::byte *given, Holding holding);

private:
  /// Where the rank's part lies in a tensor of the caller's.
  struct View {
    std::vector<int64_t> strides;
    /// Each with the caller's tensor as its source, even for an output.
    std::vector<Piece> pieces;
  };

  Placement(Device &device, const fb::PortT &port, const Mesh &mesh,
            int64_t rank, std::vector<Piece> pieces);

  const View &getView(Holding holding) const {
    return holding == Holding::Part ? local : whole;
  }
  std::optional<StridedCopy> findBox(const std::byte *given,
                                     const View &view) const;
  /// The offset of the part in `given`, if it can be used right there.
  std::optional<int64_t> findInPlace(const std::byte *given,
                                     const View &view) const;
  std::byte *getOwnMemory();
  const std::byte *copyIn(const std::byte *given, const View &view);

  Device *device;
  fb::DType dtype;
  int64_t localBytes;
  Ranges ranges;
  View whole, local;
  bool isFixed = false, allowsGaps = false;
  Allocation ownMemory;
  WeightStore::Key key;
  std::shared_ptr<WeightPart> kept;
  SharedBytes parked;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PLACEMENT_H
