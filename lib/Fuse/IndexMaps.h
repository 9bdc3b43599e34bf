//===- IndexMaps.h - Which elements an op reads ---------------------------===//

#ifndef SUFFUSE_LIB_FUSE_INDEXMAPS_H
#define SUFFUSE_LIB_FUSE_INDEXMAPS_H

#include "dialects/Plan/MemoryOrder.h"
#include "dialects/Plan/Position.h"

namespace suffuse {

/// An element of a tensor, in terms of a kernel's dimensions.
using Index = SmallVector<AffineExpr>;

/// Whether each element of the result of `op` is an element of an operand.
bool isView(Operation *op);
/// Whether `op` ends up inside kernels.
bool isFusible(Operation *op);

/// Index arithmetic over an iteration space.
class IndexSpace {
public:
  IndexSpace(MLIRContext *context, ArrayRef<int64_t> extents)
      : context(context), extents(extents) {}

  /// The space's own point: d0, d1, ...
  Index getPoint() const;
  /// That point as an element of `value`, where the space's last dimension is
  /// `channelDim`, and its others number the same pixels as the value's others.
  Index getPixel(Value value, int64_t channelDim) const;
  AffineExpr linearise(ArrayRef<AffineExpr> index,
                       ArrayRef<int64_t> strides) const;
  /// Where in the memory of `value` the element at `index` lies.
  AffineExpr getOffset(Value value, ArrayRef<AffineExpr> index) const {
    return linearise(index, plan::getStrides(value));
  }

  /// The element at `offset` of the memory of `value`, if that had no gaps.
  Index getElement(Value value, AffineExpr offset) const;

  /// The element of `operand` that its op reads for `index`
  /// of its result. For a concat, that may lie outside the operand. For a
  /// gather, it is where index 0 leads.
  Index getOperandIndex(OpOperand &operand, ArrayRef<AffineExpr> index) const;

  AffineExpr simplify(AffineExpr expr) const {
    return plan::simplifyPosition(expr, extents);
  }

  MLIRContext *context;
  Dims extents;
};

/// What an `IndexMapOpInterface` is asked: `getOperandIndex`, before that is
/// simplified.
struct IndexQuery {
  const IndexSpace &space;
  OpOperand &operand;
  ArrayRef<AffineExpr> index;
  /// The answer, which starts as zeros.
  Index source;
};

/// Makes an index a key.
inline AffineMap asKey(ArrayRef<AffineExpr> index, const IndexSpace &space) {
  return AffineMap::get(space.extents.size(), 0, index, space.context);
}

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_INDEXMAPS_H
