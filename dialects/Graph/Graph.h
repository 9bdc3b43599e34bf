//===- Graph.h - Tensor operations ----------------------------------------===//

#ifndef SUFFUSE_DIALECTS_GRAPH_GRAPH_H
#define SUFFUSE_DIALECTS_GRAPH_GRAPH_H

#include "dialects/Common.h"
#include "dialects/Graph/Traits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

namespace suffuse::graph {

/// What index i of a result reads of an operand, along one dimension: `span`
/// elements from `getFirst(i)` on. Those outside the operand are not read.
struct Window {
  int64_t numerator = 1;
  int64_t denominator = 1;
  int64_t offset = 0;
  int64_t span = 1;

  /// Index i reads the i-th block of `size` elements.
  static Window blocks(int64_t size) { return {size, 1, 0, size}; }

  int64_t getFirst(int64_t i) const {
    return llvm::divideFloorSigned(i * numerator + offset, denominator);
  }
  auto operator<=>(const Window &) const = default;
};

/// One entry for each spatial dimension.
struct ConvGeometry {
  Dims strides, dilations, padLow, padHigh;

  /// For `taps` along `dim` of the tensors, which is 2 or more.
  Window getWindow(int64_t dim, int64_t taps) const {
    return {strides[dim - 2], 1, -padLow[dim - 2],
            (taps - 1) * dilations[dim - 2] + 1};
  }
};

} // namespace suffuse::graph

#include "dialects/Graph/GraphDialect.h.inc"
#include "dialects/Graph/GraphEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Graph/GraphAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Graph/GraphTypes.h.inc"

#define GET_OP_CLASSES
#include "dialects/Graph/GraphOps.h.inc"

namespace suffuse::graph {

/// The attribute that names an argument or a result of the entry function.
inline constexpr StringLiteral nameAttrName = "graph.name";

/// Names a state that outlives a call. Such arguments are the entry's last, and
/// their next values are its last results, in the same order.
inline constexpr StringLiteral stateAttrName = "graph.state";

/// On the module.
inline constexpr StringLiteral targetAttrName = "graph.target",
                               numericsAttrName = "graph.numerics";

/// Simplifying makes a tree of any concat that has more inputs. Choosing its
/// layout weighs them against each other, and its kernel tries each in turn.
inline constexpr size_t maxJoined = 16;

/// Whether the module that is `op` or holds it has `exact` numerics.
inline bool isExact(Operation *op) { return NumericsAttr::of(op).getExact(); }

/// Whether `op` adds up floats, so that the order of its terms shows.
bool roundsSums(Operation *op);

/// Whether the elements that `kind` combines are lists, along a last dimension.
inline bool mergesLists(Reduction kind) {
  return kind == Reduction::Moments || kind == Reduction::Digits;
}

/// Whether `op` is one of the elementwise ops that kernels can compute.
bool isElementwise(Operation *op);

/// Whether `op` is a constant whose elements are all equal.
bool isSplat(Operation *op);

/// Whether a result of `op` has more elements than each of its operands.
bool enlarges(Operation *op);

/// Ops with equal signatures differ only in the values that they work on.
using Signature = std::tuple<OperationName, Attribute, Type>;
Signature getSignature(Operation *op);

/// The shape of `graph.moments` for an input of shape `input`.
Dims getMomentsShape(NormKind kind, int64_t count, ArrayRef<int64_t> input);

/// Checks that a filter and a geometry suit each other, and the input's
/// channels.
LogicalResult verifyConvolution(Operation *op, ArrayRef<int64_t> input,
                                ArrayRef<int64_t> filter,
                                const ConvGeometry &geometry);

/// The integers that `value` holds, if a few ops make them from no input.
DenseElementsAttr evaluate(Value value);

/// The element that leaves others unchanged under `kind`.
TypedAttr getIdentity(Reduction kind, Type elementType);

/// How many runs of `run` rows cover dimension 0 of `whole`.
inline int64_t countRuns(Value whole, int64_t run) {
  return llvm::divideCeilSigned(shapeOf(whole)[0], run);
}

/// Dimensions of a reshape's input and result that hold the same elements.
struct ReshapeGroup {
  Dims input, result;
};

/// The finest such groups, major first. Dimensions of extent 1 are in none.
SmallVector<ReshapeGroup> getReshapeGroups(ReshapeOp op);

} // namespace suffuse::graph

#endif // SUFFUSE_DIALECTS_GRAPH_GRAPH_H
