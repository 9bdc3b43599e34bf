//===- Math.h - Elementary functions and noise as inline code -------------===//
//
// Kernels call neither libm nor libdevice. What is built here is straight-line
// code made of `arith` ops, math.fma, sqrt, absf, copysign and roundeven, on
// scalars or 1-D vectors of any length. Each of those is correctly rounded, so
// every target gives the same bits, provided that it keeps subnormals and does
// not contract a product and a sum. docs/numerics.md has the error bounds.
//
// The context must have loaded the `arith` and `math` dialects.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_MATH_MATH_H
#define SUFFUSE_LIB_EMIT_MATH_MATH_H

#include "mlir/IR/Builders.h"

namespace suffuse {

/// Whether `name` is one of the functions that `expandMath` implements.
bool isExpandable(mlir::OperationName name);

/// Whether `op` works on scalars or vectors and is an expandable function, a
/// conversion from or to bf16 or fp8, or a conversion from f64 to f16.
bool needsExpansion(mlir::Operation *op);

/// Replaces every op under `root` that needs expansion. Functions of f16 and
/// bf16 are computed in f32. `roundsToBF16` says that the target has an
/// instruction for that from f32, which keeps subnormals.
void expandMath(mlir::Operation *root, bool roundsToBF16 = false);

/// What identifies one random number. All values are i64, of one shape.
struct RandomOperands {
  mlir::Value seed, sample, step, stream, element;
};

/// Builds an f32 draw that is standard normal, or else uniform in [0, 1). The
/// result needs no further expansion.
mlir::Value buildRandom(mlir::OpBuilder &builder, mlir::Location loc,
                        bool normal, const RandomOperands &operands);

/// So many neighbouring elements draw from one block.
inline constexpr int64_t drawsOfBlock = 4;

/// Builds the same draws for `length` elements in a row, with a quarter of the
/// work. `first` holds scalars. Its element and `length` are multiples of
/// `drawsOfBlock`. The context must have loaded the `vector` dialect.
mlir::Value buildRandomRun(mlir::OpBuilder &builder, mlir::Location loc,
                           bool normal, RandomOperands first, int64_t length);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_MATH_MATH_H
