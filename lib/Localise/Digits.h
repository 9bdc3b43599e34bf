//===- Digits.h - Exact sums, as integer reductions -----------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_DIGITS_H
#define SUFFUSE_LIB_LOCALISE_DIGITS_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

/// Replaces `graph.digit_sums`, `graph.reduce digits` and `graph.from_digits`.
void spellOutDigits(Operation *root);

/// A sum of floats in any order, for one that no other rank takes part in.
Value sumWholeRows(graph::GraphBuilder &b, graph::ReduceOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_DIGITS_H
