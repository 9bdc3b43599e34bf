//===- StridedCopy.cpp - A copy of a box between two tensors --------------===//

#include "lib/Runtime/StridedCopy.h"

#include <algorithm>
#include <cstring>

namespace suffuse::runtime {

StridedCopy::StridedCopy(std::span<const int64_t> shape,
                         std::span<const int64_t> sourceStrides,
                         std::span<const int64_t> targetStrides,
                         int64_t elementSize) {
  if (countElements(shape) == 0)
    return;
  std::array<Loop, maxDimensions> dims;
  size_t dimCount = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (shape[dim] > 1)
      dims[dimCount++] = {shape[dim], sourceStrides[dim] * elementSize,
                          targetStrides[dim] * elementSize};

  // Works outwards in the target's order.
  std::span innermostFirst(dims.data(), dimCount);
  std::ranges::sort(innermostFirst, {}, &Loop::targetStride);
  runBytes = elementSize;
  setLoops(innermostFirst);
}

void StridedCopy::setLoops(std::span<const Loop> innermostFirst) {
  loopCount = 0;
  for (const Loop &dim : innermostFirst) {
    Loop *inner = loopCount > 0 ? &loops[loopCount - 1] : nullptr;
    if (!inner && dim.sourceStride == runBytes && dim.targetStride == runBytes)
      runBytes *= dim.count;
    else if (inner && dim.sourceStride == inner->sourceStride * inner->count &&
             dim.targetStride == inner->targetStride * inner->count)
      inner->count *= dim.count;
    else
      loops[loopCount++] = dim;
  }
  std::reverse(loops.begin(), loops.begin() + loopCount);
}

StridedCopy::StridedCopy(const Piece &piece,
                         std::span<const int64_t> sourceStrides,
                         std::span<const int64_t> targetStrides,
                         int64_t elementSize)
    : StridedCopy(piece.shape, sourceStrides, targetStrides, elementSize) {
  for (size_t dim = 0; dim < piece.shape.size(); ++dim) {
    sourceOffset += piece.sourceStart[dim] * sourceStrides[dim] * elementSize;
    targetOffset += piece.targetStart[dim] * targetStrides[dim] * elementSize;
  }
}

int64_t StridedCopy::getByteCount() const {
  int64_t bytes = runBytes;
  for (const Loop &loop : getLoops())
    bytes *= loop.count;
  return bytes;
}

bool StridedCopy::isInPlace(const std::byte *target,
                            const std::byte *source) const {
  return target + targetOffset == source + sourceOffset &&
         std::ranges::all_of(getLoops(), [](const Loop &loop) {
           return loop.sourceStride == loop.targetStride;
         });
}

StridedCopy StridedCopy::getReverse() const {
  StridedCopy reverse = *this;
  std::swap(reverse.sourceOffset, reverse.targetOffset);
  for (Loop &loop : reverse.loops)
    std::swap(loop.sourceStride, loop.targetStride);
  return reverse;
}

StridedCopy StridedCopy::getPart(int64_t index, int64_t count,
                                 int64_t unit) const {
  Loop outer = loopCount > 0 ? loops[0] : Loop{runBytes / unit, unit, unit};
  int64_t begin = outer.count * index / count;
  int64_t end = outer.count * (index + 1) / count;
  StridedCopy part = *this;
  part.sourceOffset += begin * outer.sourceStride;
  part.targetOffset += begin * outer.targetStride;
  if (loopCount > 0)
    part.loops[0].count = end - begin;
  else
    part.runBytes = (end - begin) * unit;
  if (loopCount > 0 && end - begin == 1) {
    std::shift_left(part.loops.begin(), part.loops.end(), 1);
    --part.loopCount;
  }
  return part;
}

StridedCopy StridedCopy::getPacking() const {
  std::array<Loop, maxDimensions> dense;
  int64_t stride = runBytes;
  for (size_t i = 0; i < loopCount; ++i) {
    const Loop &loop = loops[loopCount - 1 - i];
    dense[i] = {loop.count, loop.sourceStride, stride};
    stride *= loop.count;
  }
  StridedCopy packing = withTargetAt(0);
  packing.setLoops({dense.data(), loopCount});
  return packing;
}

StridedCopy StridedCopy::withTargetAt(int64_t offset) const {
  StridedCopy moved = *this;
  moved.targetOffset = offset;
  return moved;
}

StridedCopy StridedCopy::withLongestLoopInnermost() const {
  StridedCopy sorted = *this;
  std::ranges::sort(std::span(sorted.loops.data(), loopCount), {},
                    &Loop::count);
  return sorted;
}

/// `runBytes` may be a compile-time constant, which makes `memcpy` one move.
static void runLoops(std::span<const StridedCopy::Loop> loops, auto runBytes,
                     std::byte *target, const std::byte *source) {
  auto [count, sourceStride, targetStride] = loops.front();
  for (int64_t i = 0; i < count; ++i) {
    if (loops.size() == 1)
      std::memcpy(target + i * targetStride, source + i * sourceStride,
                  runBytes);
    else
      runLoops(loops.subspan(1), runBytes, target + i * targetStride,
               source + i * sourceStride);
  }
}

template <size_t N>
constexpr std::integral_constant<size_t, N> constantSize;

void StridedCopy::run(std::byte *target, const std::byte *source) const {
  if (runBytes == 0)
    return;
  target += targetOffset;
  source += sourceOffset;
  if (loopCount == 0)
    std::memcpy(target, source, runBytes);
  else if (runBytes == 2)
    runLoops(getLoops(), constantSize<2>, target, source);
  else if (runBytes == 4)
    runLoops(getLoops(), constantSize<4>, target, source);
  else if (runBytes == 8)
    runLoops(getLoops(), constantSize<8>, target, source);
  else
    runLoops(getLoops(), runBytes, target, source);
}

} // namespace suffuse::runtime
