//===- ProductTiling.h - How a CPU kernel cuts up a product ---------------===//

#ifndef SUFFUSE_LIB_FUSE_PRODUCTTILING_H
#define SUFFUSE_LIB_FUSE_PRODUCTTILING_H

#include "dialects/Plan/Winograd.h"

#include <optional>

namespace suffuse {

/// As dialects/Plan/PlanProduct.td describes it.
struct ProductShape {
  Dims input, output;
  Dims window = {1, 1, 1}, strides = {1, 1, 1}, dilations = {1, 1, 1};
  Dims padLow = {0, 0, 0}, phase = {0, 0, 0};
  plan::Winograd winograd;
  bool isPacked = false;
  /// The input channels that share a word of 32 bits.
  int64_t factorsOfWord = 1;
  /// The most words of them that are summed at once. A matmul's slab then fits
  /// the first-level cache.
  int64_t longestChunk = 128;
};

/// `values` with `fill` in front, to make three.
Dims toThree(ArrayRef<int64_t> values, int64_t fill);

/// All pixels of `value` as one row.
Dims getPointwiseExtents(Value value, int64_t channelDim);
ProductShape describeConvolution(Value input, Value output,
                                 ArrayRef<int64_t> filter,
                                 const graph::ConvGeometry &geometry);

struct ProductTiling {
  int64_t height, width, channels;
  int64_t registerPixels, registerChannels;
  int64_t chunk;
};

/// The tiling that should be fastest, unless none fits a thread's scratch
/// memory. Of its parts, only `chunk` changes how a result is rounded.
std::optional<ProductTiling> chooseTiling(const ProductShape &shape,
                                          unsigned vectorBits);

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_PRODUCTTILING_H
