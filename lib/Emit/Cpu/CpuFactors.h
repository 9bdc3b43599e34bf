//===- CpuFactors.h - The words that a CPU's product multiplies -----------===//
//
// A word of 32 bits holds one f32, or the narrow factors of neighbouring input
// channels: two of bf16, four bytes, or two bytes as i16 if the processor has
// no dot product of bytes. Scratch memory stores any word as an f32.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CPUFACTORS_H
#define SUFFUSE_LIB_EMIT_CPU_CPUFACTORS_H

#include "dialects/Plan/Plan.h"
#include "lib/Emit/ExprEmitter.h"

namespace suffuse {

/// The part of a product's emitter that knows the type of its factors.
class CpuFactors : protected ExprEmitter {
protected:
  CpuFactors(plan::MultiplyOp op, Block &body, unsigned vectorBits);

  /// The words of a vector of neighbouring channels.
  Expr packFilter(Expr factors);
  Expr packInput(Expr factors);
  /// A word for each lane, from a vector for each of its channels.
  Expr packFilterRows(ArrayRef<Expr> rows);

  /// What each row of a register tile starts from, given the filter's words.
  Expr getInitialSums(int64_t columns, Expr count,
                      function_ref<Expr(Expr)> filter);
  /// As `multiplyTile`, for `count` words.
  Exprs multiplyWords(const Exprs &start, Expr count,
                      function_ref<Expr(Expr)> filter,
                      function_ref<Expr(int64_t, Expr)> input);
  /// A register tile's sums in f32.
  Expr finishSums(Expr sums);

  /// How many words so many channels take.
  Expr toWords(Expr channels) const {
    return channels.apply<arith::DivUIOp>(factorsOfWord);
  }

  int64_t lanes;
  Type factorType;
  int64_t factorsOfWord;

private:
  bool hasIntegers() const { return factorType && factorType.isInteger(); }
  /// Each as an integer of its width in a word.
  Expr getBits(Expr factors);
  Expr reinterpret(Expr vector, Type element);
  Expr shuffle(Expr first, Expr second, int64_t begin, int64_t count,
               int64_t step = 1);
  /// For one register.
  Expr addDots(Expr sums, Expr input, Expr filter);
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CPUFACTORS_H
