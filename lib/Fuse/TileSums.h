//===- TileSums.h - Sums over pixels, in a product's epilogue -------------===//
//
// A group norm's statistics would read all that a convolution has just written.
// Instead each task sums its own tile, and a small reduction adds those up.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_FUSE_TILESUMS_H
#define SUFFUSE_LIB_FUSE_TILESUMS_H

#include "dialects/Plan/MemoryOrder.h"

namespace suffuse {

/// Whether `op` sums the pixels of a tensor like the result of `product`. It
/// must be in f64, where the tiles do not show in an f32 result.
bool sumsPixelsOf(graph::ReduceOp op, plan::ProductOp product);
/// Whether it does so for a product that its input is computed from.
bool sumsPixelsOfProduct(graph::ReduceOp op);

/// [batch, tiles, channels], row-major.
RankedTensorType getTileSumsType(plan::ProductOp product);
/// The element of that tensor which a point of the product's kernel adds to.
AffineExpr getTileSumPosition(plan::ProductOp product);

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_TILESUMS_H
