//===- AttentionGrad.h - What the kernels of attention's gradients share --===//
//
// With p the weight of a key for a query, g the query's cotangent and o its
// result:
//
//   value's gradient   p * g
//   score's gradient   p * (g . value - g . o), which the query and the key
//   each
//                      get times the other
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_ATTENTIONGRAD_H
#define SUFFUSE_LIB_EMIT_ATTENTIONGRAD_H

#include "dialects/Plan/Plan.h"
#include "lib/Emit/MatrixEmitter.h"

namespace suffuse {

/// Each fills the entry block of the kernel's function, and sets its tasks.
void emitCpuAttentionGrad(plan::AttentionGradOp op, Block &body,
                          unsigned vectorBits);
void emitCudaAttentionGrad(plan::AttentionGradOp op, Block &body);

class AttentionGradEmitter : protected MatrixEmitter {
protected:
  struct Head {
    Matrix query, key, value, cotangent, statistics;
    Matrix queryGrad, keyGrad, valueGrad;
    /// With a row for each key.
    std::optional<Matrix> mask;
  };

  AttentionGradEmitter(plan::AttentionGradOp op, Block &body);

  /// `head` counts those of the queries, and `part` those of the keys.
  Head getHead(Expr batch, Expr head, Expr part);

  bool hidesLateKeys() { return op.getCausal() || op.getUpto(); }
  /// Assumes that it does, and that `query` exists.
  Expr getLastKey(Expr query);

  /// From the product of a query and a key, which may be a vector of them.
  Expr getWeight(const Head &head, Expr product, Expr query, Expr key);
  /// The gradient of that product, from that of a cotangent and a value.
  Expr getProductGrad(const Head &head, Expr weight, Expr weightGrad,
                      Expr query);

  plan::AttentionGradOp op;
  int64_t batches, heads, queries, depth, keyHeads, keys, valueDepth;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_ATTENTIONGRAD_H
