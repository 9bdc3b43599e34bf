//===- ExprEmitter.h - Loops and memory for kernels written as formulas ---===//

#ifndef SUFFUSE_LIB_EMIT_EXPREMITTER_H
#define SUFFUSE_LIB_EMIT_EXPREMITTER_H

#include "dialects/Common.h"
#include "lib/Emit/Math/Expr.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace suffuse {

/// Numbers are i64 and f32, as scalars or as vectors.
class ExprEmitter {
protected:
  using Expr = formula::Expr;
  using Exprs = SmallVector<Expr>;

  /// Appends to `body`, the entry block of a kernel's function.
  ExprEmitter(Location loc, Block &body)
      : body(body), b(ImplicitLocOpBuilder::atBlockEnd(loc, &body)) {}

  Expr wrap(Value value) { return {b, b.getLoc(), value}; }
  Expr getInteger(int64_t value);
  Expr getReal(double value);
  Value toIndex(Expr integer);
  /// A scalar as a vector like `other`, if that is one.
  static Expr spread(Expr value, Expr other);
  static Expr takeDigit(Expr &number, int64_t base);
  static Expr isLess(Expr x, const formula::Operand &y);

  Exprs emitFor(Expr begin, Expr end, int64_t step, const Exprs &carried,
                function_ref<Exprs(Expr, Exprs)> inside);
  /// Loops from 0, and carries nothing.
  void forEach(Expr end, int64_t step, function_ref<void(Expr)> inside);
  /// Loops over the range that a CPU kernel is called with.
  void forEachTask(function_ref<void(Expr)> inside);
  /// On a GPU: the number of the thread or of its block.
  template <typename OpTy>
  Expr getId() {
    return wrap(OpTy::create(b, gpu::Dimension::x))
        .template cast<arith::IndexCastOp>(b.getI64Type());
  }
  void emitIf(Expr condition, function_ref<void()> then,
              function_ref<void()> otherwise = nullptr);

  /// The element, or for a vector of offsets the elements, as they are stored.
  Expr load(Value buffer, Expr offset);
  /// Stack memory for floats, which starts on a cache line.
  Value allocate(int64_t floats);
  Expr getZeros(int64_t count);
  /// `count` neighbouring elements, as a vector.
  Expr read(Value buffer, Expr offset, int64_t count);
  void write(Value buffer, Expr offset, Expr vector);
  /// The same for only the first `count` lanes, of which the others read as 0.
  Expr readFirst(Value buffer, Expr offset, int64_t lanes, Expr count);
  void writeFirst(Value buffer, Expr offset, Expr vector, Expr count);
  /// A vector of the `count` integers from `first` on.
  Expr getRange(Expr first, int64_t count);
  /// Takes as many vectors as each has lanes, which is a power of two.
  Exprs transpose(Exprs square);
  /// On a CPU. The element may lie outside the buffer.
  void prefetch(Value buffer, Expr offset);

  /// A tile of products that stays in registers: for each i, start[i] + the sum
  /// over k < `count` of vector(k) * number(i, k).
  Exprs multiplyTile(const Exprs &start, Expr count,
                     function_ref<Expr(Expr)> vector,
                     function_ref<Expr(int64_t, Expr)> number);

  Block &body;
  ImplicitLocOpBuilder b;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_EXPREMITTER_H
