//===- PartialAttention.h - Attention over some of the keys ---------------===//

#ifndef SUFFUSE_LIB_LOCALISE_PARTIALATTENTION_H
#define SUFFUSE_LIB_LOCALISE_PARTIALATTENTION_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

struct PartialAttention {
  Value result, logSumExp;
  /// What is still to be added to the log-sum-exp, or null.
  Value offset;
  int64_t turns = 1;
};

Value isHidden(graph::GraphBuilder &b, Value score);
/// `condition` may lack trailing dimensions of `value`.
Value replaceWhere(graph::GraphBuilder &b, Value condition, double number,
                   Value value);
/// Zero even for two equal infinities.
Value subtractScores(graph::GraphBuilder &b, Value from, Value score);

/// The attention over the keys of both, in f32.
PartialAttention merge(graph::GraphBuilder &b, PartialAttention before,
                       PartialAttention next);

/// Spells `op` out as two matmuls with a softmax between them, for one block of
/// queries after the other. Its state is ignored.
PartialAttention attendByScores(graph::GraphBuilder &b, graph::AttentionOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_PARTIALATTENTION_H
