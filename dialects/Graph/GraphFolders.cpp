//===- GraphFolders.cpp - Folders and canonical forms ---------------------===//

#include "dialects/Graph/Builder.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace suffuse;
using namespace suffuse::graph;

/// Any view of a splat is a splat. `keepsOrder` says that a view which keeps
/// the type changes nothing.
static OpFoldResult foldView(Operation *op, Attribute input, bool keepsOrder) {
  RankedTensorType type = typeOf(op->getResult(0));
  if (auto splat = dyn_cast_or_null<SplatElementsAttr>(input))
    return splat.resizeSplat(type);
  if (keepsOrder && op->getOperand(0).getType() == type)
    return op->getOperand(0);
  return {};
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<ReshapeOp>()) {
    getInputMutable().assign(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), /*keepsOrder=*/true);
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<TransposeOp>()) {
    setDims(pick(inner.getDims(), getDims()));
    getInputMutable().assign(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), llvm::is_sorted(getDims()));
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getInput().getDefiningOp<BroadcastOp>()) {
    setDims(pick(getDims(), inner.getDims()));
    getInputMutable().assign(inner.getInput());
    return getResult();
  }
  return foldView(*this, adaptor.getInput(), /*keepsOrder=*/true);
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  return foldView(*this, adaptor.getInput(), /*keepsOrder=*/true);
}

OpFoldResult ResizeOp::fold(FoldAdaptor adaptor) {
  return foldView(*this, adaptor.getInput(), !getNumerators());
}

OpFoldResult ConcatOp::fold(FoldAdaptor adaptor) {
  if (getInputs().size() != 1)
    return {};
  return foldView(*this, adaptor.getInputs().front(), /*keepsOrder=*/true);
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

namespace {
/// Computes before broadcasting rather than after, where all operands are
/// broadcast alike: `1 + scale` is then worked out once for each channel.
struct ComputeBeforeBroadcast : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isElementwise(op))
      return failure();
    BroadcastOp model;
    for (Value operand : op->getOperands()) {
      if (isSplat(operand.getDefiningOp()))
        continue;
      auto broadcast = operand.getDefiningOp<BroadcastOp>();
      if (!broadcast || broadcast.getType().getEncoding())
        return failure();
      if (model && (model.getDims() != broadcast.getDims() ||
                    shapeOf(model.getInput()) != shapeOf(broadcast.getInput())))
        return failure();
      model = broadcast;
    }
    if (!model)
      return failure();

    GraphBuilder b(rewriter, op->getLoc());
    ArrayRef<int64_t> shape = shapeOf(model.getInput());
    SmallVector<Value> operands;
    for (Value operand : op->getOperands()) {
      SplatElementsAttr splat;
      operands.push_back(matchPattern(operand, m_Constant(&splat))
                             ? b.splat(splat.getSplatValue<TypedAttr>(), shape)
                             : operand.getDefiningOp()->getOperand(0));
    }
    Value result = op->getResult(0);
    Value small = b.recreate(op, operands, typeOf(result).clone(shape));
    rewriter.replaceOp(op,
                       b.broadcast(small, shapeOf(result), model.getDims()));
    return success();
  }
};
} // namespace

void GraphDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  patterns.add<ComputeBeforeBroadcast>(getContext());
}
