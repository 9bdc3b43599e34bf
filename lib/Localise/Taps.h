//===- Taps.h - A convolution, one tap at a time --------------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_TAPS_H
#define SUFFUSE_LIB_LOCALISE_TAPS_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

/// A window with more is not written out tap by tap.
inline constexpr int64_t mostUnrolledTaps = 128;

/// Repeats each index of dimension 1, until there are `count`.
Value repeatChannels(graph::GraphBuilder &b, Value value, int64_t count);

Value padInput(graph::GraphBuilder &b, Value input,
               const graph::ConvGeometry &geometry);

/// The element of `padded` that each element of `convolved` meets at this one
/// of the `window`'s taps, which count in row-major order.
Value takeTap(graph::GraphBuilder &b, Value padded,
              const graph::ConvGeometry &geometry, ArrayRef<int64_t> window,
              int64_t tap, Value convolved);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_TAPS_H
