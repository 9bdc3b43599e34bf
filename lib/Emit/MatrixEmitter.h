//===- MatrixEmitter.h - The matrices of attention's heads ----------------===//

#ifndef SUFFUSE_LIB_EMIT_MATRIXEMITTER_H
#define SUFFUSE_LIB_EMIT_MATRIXEMITTER_H

#include "dialects/Graph/Graph.h"
#include "lib/Emit/ExprEmitter.h"

namespace suffuse {

class MatrixEmitter : protected ExprEmitter {
protected:
  using ExprEmitter::ExprEmitter;

  /// One head's matrix of a tensor.
  struct Matrix {
    Value buffer;
    Expr start;
    int64_t rows, columns, rowStride, columnStride;
    Type element;

    /// Indices past the end lead to the last row or column, so that a ragged
    /// block reads only what exists.
    Expr getOffset(Expr row, Expr column) const;
  };

  /// Of the kernel's `argument`, for one of so many `heads`. Neighbouring heads
  /// may share a matrix, and so may all batches.
  Matrix getMatrix(unsigned argument, MemRefType type, Expr batch, Expr head,
                   int64_t heads);

  Expr loadReal(const Matrix &matrix, Expr row, Expr column);
  /// From f32 to the bits that `matrix` stores.
  static Expr toStored(const Matrix &matrix, Expr real);

  /// On a CPU, which cannot foresee rows that lie so far apart.
  void prefetchRow(const Matrix &matrix, Expr row);

  /// A hidden value that is not finite spoils the queries that do not skip it,
  /// and which those are would depend on where their block begins.
  static bool maySkipHiddenKeys(Operation *op) { return !graph::isExact(op); }

  /// Of a score minus the largest.
  static Expr exp(Expr x);
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_MATRIXEMITTER_H
