//===- Random.cpp - Counter-based noise -----------------------------------===//
//
// The generator is Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel
// Random Numbers: As Easy as 1, 2, 3" (SC 2011). docs/numerics.md defines how a
// draw follows from it.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Math/Functions.h"
#include "lib/Emit/Math/Math.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace suffuse {
namespace {

using formula::Expr;
using Words = std::array<Expr, 4>;

constexpr int roundCount = 10;
constexpr uint32_t multipliers[] = {0xD2511F53, 0xCD9E8D57};
constexpr uint32_t keyIncrements[] = {0x9E3779B9, 0xBB67AE85};

Expr toUniform(const Expr &word) {
  // The value is below 2^24, and x86 converts signed integers faster.
  Type f32 = word.getBuilder().getF32Type();
  return (word >> 8).cast<arith::SIToFPOp>(f32) * 0x1p-24;
}

/// The Box-Muller transform gives this times the cosine and times the sine.
Expr toRadius(const Expr &word) {
  Type f32 = word.getBuilder().getF32Type();
  Expr uniform = fma(word.cast<arith::UIToFPOp>(f32), 0x1p-32, 0x1p-33);
  return sqrt(logOfNormal(uniform) * -2);
}

/// The cosine is the sine a quarter turn later.
constexpr int quarterTurn = 1 << 30;

Expr interleave(const Expr &even, const Expr &odd) {
  return even.apply<vector::InterleaveOp>(odd);
}

Words drawBlock(OpBuilder &builder, Location loc,
                const RandomOperands &operands, const Expr &block) {
  auto wrap = [&](Value value) { return Expr(builder, loc, value); };
  Expr seed = wrap(operands.seed);
  return formula::philox({block, wrap(operands.sample), wrap(operands.step),
                          wrap(operands.stream)},
                         {seed, seed >> 32});
}

} // namespace

Words formula::philox(Words words, std::array<Expr, 2> key) {
  for (int round = 0; round < roundCount; ++round) {
    if (round > 0)
      key = {key[0] + keyIncrements[0], key[1] + keyIncrements[1]};
    Expr first = (words[0] & 0xffffffff) * multipliers[0];
    Expr second = (words[2] & 0xffffffff) * multipliers[1];
    words = {(second >> 32) ^ words[1] ^ key[0], second,
             (first >> 32) ^ words[3] ^ key[1], first};
  }
  for (Expr &word : words)
    word = word.toInteger(32);
  return words;
}

Value buildRandom(OpBuilder &builder, Location loc, bool normal,
                  const RandomOperands &operands) {
  Expr element(builder, loc, operands.element);
  Words words = drawBlock(builder, loc, operands, element >> 2);

  Expr index = element.toInteger(32);
  Expr isOdd = hasBits(index, 1);
  Expr inSecondPair = hasBits(index, 2);
  Expr first = select(inSecondPair, words[2], words[0]);
  Expr second = select(inSecondPair, words[3], words[1]);
  if (!normal)
    return toUniform(select(isOdd, second, first)).getValue();
  Expr radius = toRadius(first);
  return (radius * sinOfPhase(select(isOdd, second, second + quarterTurn)))
      .getValue();
}

Value buildRandomRun(OpBuilder &builder, Location loc, bool normal,
                     RandomOperands first, int64_t length) {
  auto type = VectorType::get(length / drawsOfBlock, builder.getI64Type());
  for (Value *operand :
       {&first.seed, &first.sample, &first.step, &first.stream, &first.element})
    *operand = vector::BroadcastOp::create(builder, loc, type, *operand);
  auto numbers = llvm::to_vector(llvm::seq(type.getNumElements()));
  Expr steps(builder, loc,
             arith::ConstantOp::create(builder, loc,
                                       builder.getI64VectorAttr(numbers)));
  Words words = drawBlock(builder, loc, first,
                          (Expr(builder, loc, first.element) >> 2) + steps);

  Expr even = interleave(words[0], words[2]);
  Expr odd = interleave(words[1], words[3]);
  if (!normal)
    return toUniform(interleave(even, odd)).getValue();
  Expr radius = toRadius(even);
  Expr cosine = radius * sinOfPhase(odd + quarterTurn);
  return interleave(cosine, radius * sinOfPhase(odd)).getValue();
}

} // namespace suffuse
