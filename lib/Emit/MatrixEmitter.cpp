//===- MatrixEmitter.cpp - The matrices of attention's heads --------------===//

#include "lib/Emit/MatrixEmitter.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Math/Functions.h"

using namespace suffuse;
using formula::Expr;

Expr MatrixEmitter::Matrix::getOffset(Expr row, Expr column) const {
  Expr offset =
      start + column.apply<arith::MinSIOp>(columns - 1) * columnStride;
  if (rows == 1)
    return offset;
  Expr along = row.apply<arith::MinSIOp>(rows - 1) * rowStride;
  return along + spread(offset, along);
}

MatrixEmitter::Matrix MatrixEmitter::getMatrix(unsigned argument,
                                               MemRefType type, Expr batch,
                                               Expr head, int64_t heads) {
  ArrayRef<int64_t> shape = type.getShape();
  Dims strides = type.getStridesAndOffset().first;
  Expr own = head.apply<arith::DivUIOp>(heads / shape[1]) * strides[1];
  Expr start = own + batch * (shape[0] == 1 ? 0 : strides[0]);
  return {body.getArgument(argument),
          start,
          shape[2],
          shape[3],
          strides[2],
          strides[3],
          type.getElementType()};
}

Expr MatrixEmitter::exp(Expr x) { return formula::expOfNonPositive(x); }

Expr MatrixEmitter::loadReal(const Matrix &matrix, Expr row, Expr column) {
  Expr stored = load(matrix.buffer, matrix.getOffset(row, column));
  if (!isNarrowFloat(matrix.element))
    return stored;
  return stored.cast<arith::BitcastOp>(matrix.element)
      .cast<arith::ExtFOp>(b.getF32Type());
}

Expr MatrixEmitter::toStored(const Matrix &matrix, Expr real) {
  if (!isNarrowFloat(matrix.element))
    return real;
  return real.cast<arith::TruncFOp>(matrix.element)
      .cast<arith::BitcastOp>(real.getBuilder().getI16Type());
}

void MatrixEmitter::prefetchRow(const Matrix &matrix, Expr row) {
  Expr start = matrix.start + row * matrix.rowStride;
  for (int64_t d = 0; d < matrix.columns; d += cacheLineBytes / sizeof(float))
    prefetch(matrix.buffer, start + d * matrix.columnStride);
}
