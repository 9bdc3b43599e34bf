//===- IndexMaps.cpp - Which elements an op reads -------------------------===//

#include "lib/Fuse/IndexMaps.h"
#include "lib/OpInterfaces.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;
using namespace suffuse::graph;

bool suffuse::isView(Operation *op) { return op->hasTrait<View>(); }

bool suffuse::isFusible(Operation *op) {
  return op && !isa<TableOp>(op->getParentOp()) &&
         (isa<IndexMapOpInterface>(op) || isSplat(op));
}

Index IndexSpace::getPoint() const {
  Index point;
  for (unsigned dim = 0; dim < extents.size(); ++dim)
    point.push_back(simplify(getAffineDimExpr(dim, context)));
  return point;
}

Index IndexSpace::getPixel(Value value, int64_t channelDim) const {
  Index point = getPoint(), index(rankOf(value), point.back());
  AffineExpr rest =
      linearise(ArrayRef(point).drop_back(),
                computeSuffixProduct(ArrayRef(extents).drop_back()));
  for (Dims dims = otherDims(rankOf(value), channelDim);
       int64_t dim : llvm::reverse(dims)) {
    index[dim] = simplify(rest % shapeOf(value)[dim]);
    rest = simplify(rest.floorDiv(shapeOf(value)[dim]));
  }
  return index;
}

AffineExpr IndexSpace::linearise(ArrayRef<AffineExpr> index,
                                 ArrayRef<int64_t> strides) const {
  AffineExpr offset = getAffineConstantExpr(0, context);
  for (auto [expr, stride] : llvm::zip_equal(index, strides))
    offset = offset + expr * stride;
  return simplify(offset);
}

Index IndexSpace::getElement(Value value, AffineExpr offset) const {
  Index index(rankOf(value));
  for (Dims order = plan::getOrder(value); int64_t dim : llvm::reverse(order)) {
    index[dim] = simplify(offset % shapeOf(value)[dim]);
    offset = simplify(offset.floorDiv(shapeOf(value)[dim]));
  }
  return index;
}

Index IndexSpace::getOperandIndex(OpOperand &operand,
                                  ArrayRef<AffineExpr> index) const {
  IndexQuery query{
      *this, operand, index,
      Index(rankOf(operand.get()), getAffineConstantExpr(0, context))};
  cast<IndexMapOpInterface>(operand.getOwner()).mapIndex(query);
  for (AffineExpr &expr : query.source)
    expr = simplify(expr);
  return query.source;
}

/// A reduction and a product are asked for an index of their input.
static void
mapOperand(OneOf<IotaOp, ReduceOp, plan::ReorderOp, plan::ProductOp> auto,
           IndexQuery &query) {
  query.source.assign(query.index);
}

static void mapOperand(TransposeOp op, IndexQuery &query) {
  for (auto [expr, dim] : llvm::zip(query.index, op.getDims()))
    query.source[dim] = expr;
}

static void mapOperand(BroadcastOp op, IndexQuery &query) {
  for (auto [from, to] : llvm::enumerate(op.getDims()))
    if (shapeOf(op.getInput())[from] != 1)
      query.source[from] = query.index[to];
}

static void mapOperand(OneOf<SliceOp, ResizeOp> auto op, IndexQuery &query) {
  for (auto [dim, expr] : llvm::enumerate(query.index)) {
    Window window = op.getWindow(dim);
    query.source[dim] =
        (expr * window.numerator + window.offset).floorDiv(window.denominator);
  }
}

static void mapOperand(ReverseOp op, IndexQuery &query) {
  query.source.assign(query.index);
  for (int64_t dim : op.getDims())
    query.source[dim] = shapeOf(op)[dim] - 1 - query.source[dim];
}

static void mapOperand(GatherOp op, IndexQuery &query) {
  auto &[space, operand, index, source] = query;
  size_t dim = op.getDim();
  size_t count = op.getAlong() ? 1 : rankOf(op.getIndices());
  if (&operand == &op.getIndicesMutable()) {
    source.assign(op.getAlong() ? index : index.slice(dim, count));
    return;
  }
  llvm::copy(index.take_front(dim), source.begin());
  llvm::copy(index.drop_front(dim + count), source.begin() + dim + 1);
}

static void mapOperand(ConcatOp op, IndexQuery &query) {
  query.source.assign(query.index);
  AffineExpr &along = query.source[op.getDim()];
  for (Value before :
       op.getInputs().take_front(query.operand.getOperandNumber()))
    along = along - shapeOf(before)[op.getDim()];
}

static void mapOperand(ReshapeOp op, IndexQuery &query) {
  auto &[space, operand, index, source] = query;
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  for (const ReshapeGroup &group : getReshapeGroups(op)) {
    AffineExpr rest =
        space.linearise(pick(index, group.result),
                        computeSuffixProduct(pick(shapeOf(op), group.result)));
    for (int64_t dim : llvm::reverse(llvm::drop_begin(group.input))) {
      source[dim] = rest % shape[dim];
      rest = space.simplify(rest.floorDiv(shape[dim]));
    }
    source[group.input.front()] = rest;
  }
}

namespace {
template <typename OpTy>
struct IndexModel : IndexMapOpInterface::ExternalModel<IndexModel<OpTy>, OpTy> {
  void mapIndex(Operation *op, IndexQuery &query) const {
    mapOperand(cast<OpTy>(op), query);
  }
};

struct ElementwiseIndexModel
    : IndexMapOpInterface::FallbackModel<ElementwiseIndexModel> {
  void mapIndex(Operation *, IndexQuery &query) const {
    query.source.assign(query.index);
  }
};
} // namespace

void suffuse::attachIndexMaps(MLIRContext &context) {
  forEachGraphOp([&]<typename OpTy>() {
    if constexpr (OpTy::template hasTrait<Fusible>())
      attachTo<IndexModel, OpTy>(context);
  });
  attachTo<IndexModel, plan::ReorderOp, plan::ProductOp>(context);
  attachToElementwiseOps<ElementwiseIndexModel>(context);
}
