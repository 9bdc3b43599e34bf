//===- GraphFolders.cpp - Folders and canonical forms ---------------------===//

#include "dialects/Graph/Builder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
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

static DenseElementsAttr count(IotaOp op) {
  Dims divisors = computeSuffixProduct(shapeOf(op));
  SmallVector<APInt> values;
  for (int64_t i = 0; i < countOf(op); ++i) {
    APInt &value = values.emplace_back(64, 0);
    for (auto [index, stride] :
         llvm::zip(delinearize(i, divisors), op.getStrides()))
      value += APInt(64, stride, /*isSigned=*/true) * index;
    value = value.trunc(elementOf(op).getIntOrFloatBitWidth());
  }
  return DenseElementsAttr::get(op.getType(), values);
}

/// Null if `value` is large, or takes more than `budget` ops.
static DenseElementsAttr evaluate(Value value, int64_t &budget) {
  constexpr int64_t maxEvaluated = 1 << 14;
  Operation *op = value.getDefiningOp();
  if (!op || --budget < 0 || countOf(value) > maxEvaluated ||
      !isa<IntegerType>(elementOf(value)) || typeOf(value).getEncoding())
    return {};
  if (DenseElementsAttr constant; matchPattern(value, m_Constant(&constant)))
    return constant;
  if (auto iota = dyn_cast<IotaOp>(op))
    return count(iota);
  if (!isElementwise(op) && !isa<ReshapeOp>(op))
    return {};
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluate(operand, budget)))
      return {};
  if (isa<ReshapeOp>(op))
    return cast<DenseElementsAttr>(operands[0]).reshape(typeOf(value));

  // A folder may change its op.
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> folded;
  if (failed(copy.get()->fold(operands, folded)) || folded.empty())
    return {};
  if (auto same = dyn_cast<Value>(folded[0]))
    return evaluate(same, budget);
  return dyn_cast<DenseElementsAttr>(cast<Attribute>(folded[0]));
}

DenseElementsAttr graph::evaluate(Value value) {
  int64_t budget = 64;
  return ::evaluate(value, budget);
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

/// Works out indices that depend on no input, such as `arange(n + 2) % n`. A
/// gather at known indices needs only a halo of a split dimension.
struct EvaluateIndices : OpRewritePattern<GatherOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(GatherOp op,
                                PatternRewriter &rewriter) const override {
    Value indices = op.getIndices();
    if (isa_and_nonnull<arith::ConstantOp, IotaOp>(indices.getDefiningOp()))
      return failure();
    DenseElementsAttr known = evaluate(indices);
    if (!known)
      return failure();
    Value constant = arith::ConstantOp::create(rewriter, op.getLoc(), known);
    rewriter.modifyOpInPlace(op,
                             [&] { op.getIndicesMutable().assign(constant); });
    return success();
  }
};

/// Drops a check that is known to hold, as that of such indices may be.
struct EvaluateCheck : OpRewritePattern<CheckOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(CheckOp op,
                                PatternRewriter &rewriter) const override {
    DenseElementsAttr known = evaluate(op.getHolds());
    if (!known || llvm::is_contained(known.getValues<bool>(), false))
      return failure();
    rewriter.eraseOp(op);
    return success();
  }
};

/// Joining what was only just cut apart, as a model's blocks may do to pass two
/// streams on, would copy it all.
struct RejoinSlices : OpRewritePattern<ConcatOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ConcatOp op,
                                PatternRewriter &rewriter) const override {
    auto first = op.getInputs().front().getDefiningOp<SliceOp>();
    if (!first || op.getType().getEncoding())
      return failure();
    Dims next(first.getStart());
    for (Value part : op.getInputs()) {
      auto slice = part.getDefiningOp<SliceOp>();
      if (!slice || slice.getInput() != first.getInput() ||
          slice.getStart() != ArrayRef(next) ||
          llvm::count(slice.getStep(), 1) != rankOf(op))
        return failure();
      next[op.getDim()] += shapeOf(part)[op.getDim()];
    }
    GraphBuilder b(rewriter, op.getLoc());
    rewriter.replaceOp(
        op, b.slice(first.getInput(), first.getStart(), shapeOf(op)));
    return success();
  }
};

/// Takes a slice from the one part of a join that it lies in.
struct SliceJoinedPart : OpRewritePattern<SliceOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(SliceOp op,
                                PatternRewriter &rewriter) const override {
    auto join = op.getInput().getDefiningOp<ConcatOp>();
    if (!join || op.getType().getEncoding())
      return failure();
    int64_t dim = join.getDim();
    int64_t reach = (shapeOf(op)[dim] - 1) * op.getStep()[dim];
    Dims start(op.getStart());
    for (Value part : join.getInputs()) {
      if (start[dim] >= 0 && start[dim] + reach < shapeOf(part)[dim]) {
        rewriter.replaceOpWithNewOp<SliceOp>(op, op.getType(), part, start,
                                             op.getStep());
        return success();
      }
      start[dim] -= shapeOf(part)[dim];
    }
    return failure();
  }
};

struct SplitLongConcat : OpRewritePattern<ConcatOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(ConcatOp op,
                                PatternRewriter &rewriter) const override {
    ValueRange inputs = op.getInputs();
    if (inputs.size() <= maxJoined || op.getType().getEncoding())
      return failure();
    GraphBuilder b(rewriter, op.getLoc());
    SmallVector<Value> joins;
    for (size_t first = 0; first < inputs.size(); first += maxJoined)
      joins.push_back(b.concat(inputs.drop_front(first).take_front(maxJoined),
                               op.getDim()));
    rewriter.replaceOp(op, b.concat(joins, op.getDim()));
    return success();
  }
};
} // namespace

void GraphDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  patterns.add<ComputeBeforeBroadcast, EvaluateIndices, EvaluateCheck,
               RejoinSlices, SliceJoinedPart, SplitLongConcat>(getContext());
}
