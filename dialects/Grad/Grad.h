//===- Grad.h - Gradients, as a program asks for them ---------------------===//

#ifndef SUFFUSE_DIALECTS_GRAD_GRAD_H
#define SUFFUSE_DIALECTS_GRAD_GRAD_H

#include "dialects/Graph/Graph.h"

#include "dialects/Grad/GradDialect.h.inc"

#define GET_OP_CLASSES
#include "dialects/Grad/GradOps.h.inc"

namespace suffuse::grad {

/// On an argument or a result of the entry function. Once the passes are apart,
/// it is on the functions, ports and routes of the backward one.
inline constexpr StringLiteral backwardAttrName = "grad.backward";
/// On the results that the forward pass saves, and on the arguments of the
/// backward pass that they become, in the same order.
inline constexpr StringLiteral savedAttrName = "grad.saved";

inline bool isBackward(Operation *op) { return op->hasAttr(backwardAttrName); }

/// Whether a function has arguments or results of a backward pass.
bool hasBackwardPorts(Operation *function);

} // namespace suffuse::grad

#endif // SUFFUSE_DIALECTS_GRAD_GRAD_H
