//===- StridedCopy.h - A copy of a box between two tensors ----------------===//

#ifndef SUFFUSE_LIB_RUNTIME_STRIDEDCOPY_H
#define SUFFUSE_LIB_RUNTIME_STRIDEDCOPY_H

#include "lib/Bundle/Schema.h"

#include <array>
#include <cstddef>
#include <span>

namespace suffuse::runtime {

/// The fewest loops around the longest contiguous run, all in bytes. It is
/// independent of addresses, and making one allocates nothing.
class StridedCopy {
public:
  struct Loop {
    int64_t count, sourceStride, targetStride;
  };

  /// Copies `bytes` contiguous bytes.
  explicit StridedCopy(int64_t bytes = 0) : runBytes(bytes) {}
  /// Strides are in elements. A source stride of 0 broadcasts.
  StridedCopy(std::span<const int64_t> shape,
              std::span<const int64_t> sourceStrides,
              std::span<const int64_t> targetStrides, int64_t elementSize);
  /// Copies `piece` between the tensors that have these strides.
  StridedCopy(const Piece &piece, std::span<const int64_t> sourceStrides,
              std::span<const int64_t> targetStrides, int64_t elementSize);

  int64_t getSourceOffset() const { return sourceOffset; }
  int64_t getTargetOffset() const { return targetOffset; }
  int64_t getRunBytes() const { return runBytes; }
  /// Outermost first.
  std::span<const Loop> getLoops() const { return {loops.data(), loopCount}; }
  int64_t getByteCount() const;
  bool isContiguous() const { return loopCount == 0; }
  /// The most parts that `getPart` can make without an empty one.
  int64_t getOuterCount() const {
    return isContiguous() ? runBytes : loops[0].count;
  }

  /// Whether every byte would be copied onto itself.
  bool isInPlace(const std::byte *target, const std::byte *source) const;
  /// The same copy with source and target exchanged.
  StridedCopy getReverse() const;
  /// Part `index` of `count` about equal parts. A run is cut only at multiples
  /// of `unit` bytes.
  StridedCopy getPart(int64_t index, int64_t count, int64_t unit = 1) const;
  /// The two halves of this copy, by way of a buffer that has no gaps.
  StridedCopy getPacking() const;
  StridedCopy getUnpacking() const {
    return getReverse().getPacking().getReverse();
  }
  StridedCopy withTargetAt(int64_t offset) const;
  StridedCopy withLongestLoopInnermost() const;
  /// Copies on this thread, within host memory.
  void run(std::byte *target, const std::byte *source) const;

private:
  /// Merges whatever continues evenly, into the run or into an inner loop.
  void setLoops(std::span<const Loop> innermostFirst);

  int64_t sourceOffset = 0, targetOffset = 0;
  int64_t runBytes = 0;
  size_t loopCount = 0;
  std::array<Loop, maxDimensions> loops{};
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_STRIDEDCOPY_H
