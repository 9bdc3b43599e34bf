//===- Position.h - Index arithmetic inside kernels -----------------------===//
//
// A position is a quasi-affine expression in dimensions that each run from 0 to
// an extent. Knowing the extents removes most divisions: a reshape of a dense
// buffer reads it at the very position that the kernel writes.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_POSITION_H
#define SUFFUSE_DIALECTS_PLAN_POSITION_H

#include "dialects/Plan/Plan.h"

namespace suffuse::plan {

/// The position of a `plan.index`, `plan.load` or `plan.store`, or else null.
AffineExpr getPosition(Operation *op);
/// The kernel's argument that a `plan.load` or a `plan.store` accesses.
BlockArgument getBuffer(Operation *access);
inline MemRefType getBufferType(Operation *access) {
  return cast<MemRefType>(getBuffer(access).getType());
}
void setPosition(Operation *op, AffineExpr position);
AffineMap getPositionMap(AffineExpr position);

/// Bounds on the value of `position`, both inclusive.
std::pair<int64_t, int64_t> getRange(AffineExpr position,
                                     ArrayRef<int64_t> extents);

/// An equal position in which nothing that is divided can be negative, so that
/// code may divide without regard to signs.
AffineExpr simplifyPosition(AffineExpr position, ArrayRef<int64_t> extents);

/// How much `position` grows with each step along `dim`, if that is constant.
std::optional<int64_t> getStride(AffineExpr position, unsigned dim);

/// Whether `position` can be computed in i32.
bool fitsIn32Bits(AffineExpr position, ArrayRef<int64_t> extents);

/// A divisor of `position` wherever `dim` is a multiple of `step`. It is 0 if
/// the position is always 0.
int64_t getDivisor(AffineExpr position, unsigned dim, int64_t step);

} // namespace suffuse::plan

#endif // SUFFUSE_DIALECTS_PLAN_POSITION_H
