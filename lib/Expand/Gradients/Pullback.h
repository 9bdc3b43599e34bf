//===- Pullback.h - What the derivative of one op is written with ---------===//

#ifndef SUFFUSE_LIB_EXPAND_GRADIENTS_PULLBACK_H
#define SUFFUSE_LIB_EXPAND_GRADIENTS_PULLBACK_H

#include "dialects/Grad/Grad.h"
#include "dialects/Graph/Builder.h"

#include "llvm/ADT/MapVector.h"

namespace suffuse {

/// What forward ops leave for their derivatives. Several reverse passes may
/// share it, so the ops themselves change only after the last.
struct Residuals {
  /// The state of an attention's queries, and its result from that.
  struct Attention {
    Value result, origin, inverseTotal;
  };

  void rewriteForwardOps();

  llvm::MapVector<graph::AttentionOp, Attention> attentions;
  llvm::MapVector<graph::NormOp, Value> moments;
};

/// Takes the cotangent of an op's result back to its operands. A cotangent may
/// be narrower than its value, and a gradient may have any width.
struct Pullback {
  /// The cotangent in the type that `result` computes in.
  Value getWide(Value result) {
    return b.cast(cotangent, isNarrowFloat(elementOf(result))
                                 ? b.builder.getF32Type()
                                 : elementOf(result));
  }
  /// Builds the gradient of `operand` if it is there, and is wanted.
  void give(Value operand, function_ref<Value()> build) {
    if (operand && isWanted(operand))
      add(operand, build());
  }

  graph::GraphBuilder &b;
  Residuals &residuals;
  Value cotangent;
  function_ref<bool(Value)> isWanted;
  function_ref<void(Value operand, Value gradient)> add;
};

/// Each gives false, and builds nothing, for an op that it has no rule for.
bool pullBackElementwise(Operation *op, Pullback &back);
bool pullBackView(Operation *op, Pullback &back);
bool pullBackReduction(Operation *op, Pullback &back);
bool pullBackProduct(Operation *op, Pullback &back);

/// The same attention, unfinished, and then what its kernel would do last.
Residuals::Attention keepState(graph::GraphBuilder &b, graph::AttentionOp op);

/// The gradients of slices of one value, as fewer gradients of the value.
SmallVector<Value>
joinSliceGradients(graph::GraphBuilder &b,
                   MutableArrayRef<std::pair<graph::SliceOp, Value>> slices);

/// Sums over the dimensions that have extent 1 in `shape`.
Value sumToShape(graph::GraphBuilder &b, Value value, ArrayRef<int64_t> shape);

/// What `grad.conv_transpose` gives. `bias` may be null.
Value buildConvTranspose(graph::GraphBuilder &b, Value input, Value filter,
                         Value bias, const graph::ConvGeometry &geometry,
                         ArrayRef<int64_t> shape);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_GRADIENTS_PULLBACK_H
