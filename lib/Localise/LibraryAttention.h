//===- LibraryAttention.h - What cuDNN's attention takes ------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_LIBRARYATTENTION_H
#define SUFFUSE_LIB_LOCALISE_LIBRARYATTENTION_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

/// Whether query i sees the keys up to i. `upto` may be null.
bool isCausal(Value upto);

/// cuDNN takes no other last keys than the causal ones, and no scale below
/// zero.
bool suitsLibrary(Value key, Value value, Value mask, Value upto, double scale);
bool suitsLibrary(auto op) {
  return suitsLibrary(op.getKey(), op.getValue(), op.getMask(), op.getUpto(),
                      op.getScale().convertToDouble());
}

/// The same mask, stored so that each row begins where a widest access can.
Value alignRows(graph::GraphBuilder &b, Value mask);

/// False if it comes from a boolean mask.
bool mayBeHuge(Value mask);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_LIBRARYATTENTION_H
