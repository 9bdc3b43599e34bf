//===- Attention.h - What the attention kernels of all targets share ------===//
//
// Keys come a block at a time. Each query keeps the largest score so far, and
// the sums of its weights and of its weighted values relative to that score.
// When the largest grows, both sums shrink to match. So no score outlives its
// block.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_ATTENTION_H
#define SUFFUSE_LIB_EMIT_ATTENTION_H

#include "dialects/Plan/Plan.h"
#include "lib/Emit/MatrixEmitter.h"

namespace suffuse {

/// Fills the entry block of the kernel's function, and sets its tasks.
void emitCpuAttention(plan::AttentionOp op, Block &body, unsigned vectorBits);

/// A vector has a query in each lane.
class AttentionEmitter : protected MatrixEmitter {
protected:
  struct Head {
    Matrix query, key, value, output;
    std::optional<Matrix> mask;
    /// What an earlier turn left: the sums, the largest score and the total.
    std::optional<Matrix> state;
  };

  /// How a query's state moves on to a larger score.
  struct Rescale {
    Expr largest;
    /// What to subtract from a score before its exponential.
    Expr origin;
    /// The factor for the sums so far.
    Expr factor;
  };

  AttentionEmitter(plan::AttentionOp op, Block &body);

  /// Numbers the heads through all batches.
  Head getHead(Expr index);
  int64_t getHeadCount() {
    return product(op.getQuery().getShape().take_front(2));
  }

  static Expr getLarger(Expr x, Expr y) { return select(x > y, x, y); }

  /// The last key that `query` sees.
  Expr getLastKey(const Head &head, Expr query);
  /// From the product of a query and a key to their score.
  Expr getScore(const Head &head, Expr product, Expr query, Expr key);
  static Expr hideBeyond(Expr lastKey, Expr key, Expr score);
  static Rescale rescale(Expr before, Expr largest);
  /// What to multiply the weighted values by, in the end.
  static Expr getNormaliser(Expr total);

  plan::AttentionOp op;
  Type element;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_ATTENTION_H
