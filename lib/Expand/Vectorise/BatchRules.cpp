//===- BatchRules.cpp - How each op runs on a batch -----------------------===//

#include "lib/Expand/Vectorise/BatchBuilder.h"
#include "lib/OpInterfaces.h"

using namespace suffuse;
using namespace suffuse::graph;

using Values = SmallVector<Value>;

static Dims shift(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t dim) { return dim + 1; });
}

/// These have no operand that could vary.
static Values vectorise(OneOf<WeightOp, SeedOp, IotaOp, FirstRowsOp> auto,
                        BatchBuilder &) {
  return {};
}

/// Its runs may be short, and would then not stay apart.
static Values vectorise(TakeRowsOp, BatchBuilder &) { return {}; }

static Values vectorise(OneOf<CheckOp, PreviewOp, dist::StageOp> auto op,
                        BatchBuilder &batch) {
  return batch.grow(op);
}

static bool keepsRows(Value input, Value result) {
  return rankOf(input) > 0 && shapeOf(input)[0] == shapeOf(result)[0];
}

static Values vectorise(ReshapeOp op, BatchBuilder &batch) {
  return {batch.getFolded(op.getInput())};
}

static Values vectorise(TransposeOp op, BatchBuilder &batch) {
  if (rankOf(op) > 0 && op.getDims()[0] == 0)
    return batch.grow(op);
  return {batch.b.transpose(batch.getStacked(op.getInput()),
                            prepend(0, shift(op.getDims())))};
}

static Values vectorise(BroadcastOp op, BatchBuilder &batch) {
  if (keepsRows(op.getInput(), op) && op.getDims()[0] == 0)
    return batch.grow(op);
  return {batch.b.broadcast(batch.getStacked(op.getInput()),
                            prepend(batch.count, shapeOf(op)),
                            prepend(0, shift(op.getDims())))};
}

static Values vectorise(SliceOp op, BatchBuilder &batch) {
  if (keepsRows(op.getInput(), op) && op.getStep()[0] == 1)
    return batch.grow(op);
  return {batch.b.create<SliceOp>(
      batch.getStackedType(op), batch.getStacked(op.getInput()),
      prepend(0, op.getStart()), prepend(1, op.getStep()))};
}

static Values vectorise(ResizeOp op, BatchBuilder &batch) {
  if (op.getNumerators())
    return {};
  return batch.growExcept(op, {}, !keepsRows(op.getInput(), op));
}

static Values vectorise(ReverseOp op, BatchBuilder &batch) {
  return {batch.b.create<ReverseOp>(batch.getStackedType(op),
                                    batch.getStacked(op.getInput()),
                                    shift(op.getDims()))};
}

static Values vectorise(ConcatOp op, BatchBuilder &batch) {
  if (op.getDim() > 0)
    return batch.grow(op);
  return {batch.b.concat(
      llvm::map_to_vector(op.getInputs(),
                          [&](Value input) { return batch.getStacked(input); }),
      1)};
}

static Values vectorise(ReduceOp op, BatchBuilder &batch) {
  if (rankOf(op) > 0 && !llvm::is_contained(op.getDims(), 0))
    return batch.grow(op);
  return {batch.b.create<ReduceOp>(batch.getStackedType(op), op.getKind(),
                                   batch.getStacked(op.getInput()),
                                   shift(op.getDims()), op.getExact())};
}

/// These come only after batches.
static Values vectorise(OneOf<DigitSumsOp, FromDigitsOp> auto, BatchBuilder &) {
  return {};
}

/// The examples' inputs end to end, and indices into that.
static std::pair<Value, Value> joinTables(GatherOp op, BatchBuilder &batch,
                                          Value indices) {
  int64_t dim = op.getDim(), extent = shapeOf(op.getInput())[dim];
  Dims order = dimRange(0, rankOf(op.getInput()) + 1);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + dim + 1);
  Dims shape(shapeOf(op.getInput()));
  shape[dim] *= batch.count;
  Value input = batch.b.reshape(
      batch.b.transpose(batch.getStacked(op.getInput()), order), shape);

  Value starts = batch.b.iota(shapeOf(indices),
                              prepend(extent, Dims(rankOf(indices) - 1, 0)));
  if (indices.getType() != starts.getType())
    indices = batch.b.create<arith::ExtSIOp>(starts.getType(), indices);
  Value isInside = batch.b.create<arith::CmpIOp>(
      arith::CmpIPredicate::ult, indices, batch.b.constant(extent, indices));
  Value moved = batch.b.create<arith::AddIOp>(indices, starts);
  return {input, batch.b.create<arith::SelectOp>(isInside, moved,
                                                 batch.b.constant(-1, moved))};
}

static Values vectorise(GatherOp op, BatchBuilder &batch) {
  int64_t dim = op.getDim();
  if (op.getAlong())
    return {batch.b.create<GatherOp>(batch.getStackedType(op),
                                     batch.getStacked(op.getInput()),
                                     batch.getStacked(op.getIndices()), dim + 1,
                                     /*along=*/true)};
  if (!batch.varies(op.getIndices())) {
    if (dim > 0)
      return batch.growExcept(op, &op.getIndicesMutable());
    return {batch.b.create<GatherOp>(batch.getStackedType(op),
                                     batch.getStacked(op.getInput()),
                                     batch.getShared(op.getIndices()), 1)};
  }

  // The examples come to stand before the dimensions of the indices.
  Dims order = dimRange(0, rankOf(op) + 1);
  std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
  Value input = batch.getShared(op.getInput()),
        indices = batch.getStacked(op.getIndices());
  if (batch.varies(op.getInput()))
    std::tie(input, indices) = joinTables(op, batch, indices);
  Dims shape(shapeOf(op));
  shape.insert(shape.begin() + dim, batch.count);
  return {batch.b.transpose(
      batch.b.create<GatherOp>(typeOf(op).clone(shape), input, indices, dim),
      order)};
}

static Values vectorise(ScatterOp op, BatchBuilder &batch) {
  int64_t dim = op.getDim() + 1;
  Value updates = batch.getStacked(op.getUpdates());
  Value indices = batch.getShared(op.getIndices());
  if (op.hasIndexForEach())
    indices = batch.getStacked(op.getIndices());
  else if (batch.varies(op.getIndices()))
    indices = batch.b.broadcast(batch.getStacked(op.getIndices()),
                                shapeOf(updates), {0, dim});
  return {batch.b.create<ScatterOp>(batch.getStackedType(op), op.getKind(),
                                    batch.getStacked(op.getInput()), indices,
                                    updates, dim)};
}

template <typename OpTy>
static bool normalisesRows(OpTy op) {
  return op.getKind() != NormKind::Group &&
         op.getCount() == rankOf(op.getInput());
}

static Values vectorise(MomentsOp op, BatchBuilder &batch) {
  return batch.growExcept(op, {}, normalisesRows(op));
}

static Values vectorise(NormOp op, BatchBuilder &batch) {
  SmallVector<OpOperand *> affine;
  for (const MutableOperandRange &range :
       {op.getWeightMutable(), op.getBiasMutable()})
    if (!range.empty())
      affine.push_back(&range[0]);
  return batch.growExcept(op, affine, normalisesRows(op));
}

static Values vectorise(MatmulOp op, BatchBuilder &batch) {
  if (rankOf(op.getRhs()) > 2)
    return batch.grow(op);
  if (!batch.varies(op.getRhs()))
    return batch.growExcept(op, &op.getRhsMutable());
  int64_t rows = product(shapeOf(op).drop_back());
  Value lhs = batch.b.reshape(batch.getFolded(op.getLhs()),
                              {batch.count, rows, shapeOf(op.getRhs())[0]});
  return {batch.b.create<MatmulOp>(
      typeOf(op).clone({batch.count, rows, shapeOf(op).back()}), lhs,
      batch.getStacked(op.getRhs()))};
}

static Values vectorise(ConvOp op, BatchBuilder &batch) {
  return batch.growExcept(op, llvm::to_vector(llvm::make_pointer_range(
                                  op->getOpOperands().drop_front())));
}

/// Each example has a gradient of its own.
static Values vectorise(ConvFilterGradOp, BatchBuilder &) { return {}; }

/// For attention whose examples each have a batch of `rows`.
static Value foldMask(Value mask, int64_t rows, BatchBuilder &batch) {
  Dims shape = prepend(batch.count, shapeOf(mask));
  if (!batch.varies(mask) && shape[1] == 1)
    return batch.getShared(mask);
  shape[1] = rows;
  return batch.b.reshape(
      batch.b.spread(batch.getStacked(mask), shape),
      prepend(batch.count * rows, ArrayRef(shape).drop_front(2)));
}

static Values vectorise(OneOf<AttentionOp, AttentionGradOp> auto op,
                        BatchBuilder &batch) {
  if (op.getUpto() && batch.varies(op.getUpto()))
    return {};
  SmallVector<Value> operands;
  for (OpOperand &use : op->getOpOperands()) {
    auto isAt = [&](const MutableOperandRange &range) {
      return !range.empty() && &range[0] == &use;
    };
    if (isAt(op.getMaskMutable()))
      operands.push_back(foldMask(use.get(), shapeOf(op.getQuery())[0], batch));
    else if (isAt(op.getUptoMutable()))
      operands.push_back(batch.getShared(use.get()));
    else
      operands.push_back(batch.getFolded(use.get()));
  }
  return batch.grow(op, operands);
}

/// A sampling loop's runs are all full.
static Values vectorise(PutRowsOp op, BatchBuilder &batch) {
  return batch.grow(op);
}

static Values vectorise(dist::ConstrainOp op, BatchBuilder &batch) {
  ArrayRef<dist::SplitAttr> own = op.getLayout().getDims();
  bool isFolded = !own.empty() && own.front().getAxes().empty();
  return {batch.distribute(isFolded ? batch.getFolded(op.getInput())
                                    : batch.getStacked(op.getInput()),
                           own.drop_front(isFolded),
                           op.getLayout().getRootAxes(), op.getOpen())};
}

namespace {
template <typename OpTy>
struct BatchModel : BatchingOpInterface::ExternalModel<BatchModel<OpTy>, OpTy> {
  Values buildBatched(Operation *op, BatchBuilder &batch) const {
    return vectorise(cast<OpTy>(op), batch);
  }
};

struct ElementwiseBatchModel
    : BatchingOpInterface::FallbackModel<ElementwiseBatchModel> {
  Values buildBatched(Operation *op, BatchBuilder &batch) const {
    return batch.grow(op);
  }
};
} // namespace

void suffuse::attachBatchRules(MLIRContext &context) {
  attachToGraphOps<BatchModel>(context);
  attachTo<BatchModel, dist::ConstrainOp, dist::StageOp>(context);
  attachToElementwiseOps<ElementwiseBatchModel>(context);
}
