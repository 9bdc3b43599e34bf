//===- TensorCores.h - The instructions that feed tensor cores ------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_TENSORCORES_H
#define SUFFUSE_LIB_EMIT_CUDA_TENSORCORES_H

#include "dialects/Common.h"
#include "lib/Emit/Math/Expr.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace suffuse {

/// Copies and pointers serve any float. The rest needs a narrow one.
class TensorCores {
public:
  using Expr = formula::Expr;

  /// One instruction multiplies [rows, depth] by [depth, columns].
  static constexpr int64_t tileRows = 16, tileColumns = 8, tileDepth = 16;
  /// Of the tile's sums, in one thread.
  static constexpr int64_t elementsOfTile = 4;

  TensorCores(ImplicitLocOpBuilder &b, Type element) : b(b), element(element) {}

  /// What the launch gives the block.
  Value getSharedMemory();
  Value getGlobalMemory(Value buffer);
  Value advance(Value pointer, Expr elements);
  /// Starts to copy `run` elements to shared memory, or zeros unless they
  /// `exist`.
  void copyRun(Value to, Value from, int64_t run, Expr exist);

  /// Two elements in the register type that the tensor cores take.
  Value asPair(Value bits);
  Value roundPair(Expr low, Expr high);
  /// Four matrices of 8 x 8. Each lane points to one of their rows.
  SmallVector<Value> loadMatrices(Value pointer, NVVM::MMALayout layout);
  /// Adds `left` times `right` to the tile `sums`.
  void multiplyTiles(ArrayRef<Value> left, ArrayRef<Value> right,
                     MutableArrayRef<Expr> sums);

private:
  Expr wrap(Value value) { return {b, b.getLoc(), value}; }

  ImplicitLocOpBuilder &b;
  Type element;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_TENSORCORES_H
