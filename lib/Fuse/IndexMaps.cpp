//===- IndexMaps.cpp - Which elements an op reads -------------------------===//

#include "lib/Fuse/IndexMaps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace suffuse;
using namespace suffuse::graph;

bool suffuse::isView(Operation *op) {
  return isa<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, ResizeOp, ReverseOp,
             ConcatOp, plan::ReorderOp>(op);
}

bool suffuse::isFusible(Operation *op) {
  if (!op || isa<TableOp>(op->getParentOp()))
    return false;
  return isView(op) || isElementwise(op) || isSplat(op) ||
         isa<IotaOp, GatherOp, ReduceOp, plan::ProductOp>(op);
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

Index IndexSpace::getOperandIndex(OpOperand &operand,
                                  ArrayRef<AffineExpr> index) const {
  ArrayRef<int64_t> shape = shapeOf(operand.get());
  Index source(shape.size(), getAffineConstantExpr(0, context));
  TypeSwitch<Operation *>(operand.getOwner())
      .Case([&](TransposeOp op) {
        for (auto [expr, dim] : llvm::zip(index, op.getDims()))
          source[dim] = expr;
      })
      .Case([&](BroadcastOp op) {
        for (auto [from, to] : llvm::enumerate(op.getDims()))
          if (shape[from] != 1)
            source[from] = index[to];
      })
      .Case<SliceOp, ResizeOp>([&](auto op) {
        for (auto [dim, expr] : llvm::enumerate(index)) {
          Window window = op.getWindow(dim);
          source[dim] = (expr * window.numerator + window.offset)
                            .floorDiv(window.denominator);
        }
      })
      .Case([&](ReverseOp op) {
        source.assign(index);
        for (int64_t dim : op.getDims())
          source[dim] = shape[dim] - 1 - source[dim];
      })
      .Case([&](GatherOp op) {
        size_t dim = op.getDim();
        size_t count = op.getAlong() ? 1 : rankOf(op.getIndices());
        if (&operand == &op.getIndicesMutable()) {
          source.assign(op.getAlong() ? index : index.slice(dim, count));
          return;
        }
        llvm::copy(index.take_front(dim), source.begin());
        llvm::copy(index.drop_front(dim + count), source.begin() + dim + 1);
      })
      .Case([&](ConcatOp op) {
        source.assign(index);
        for (Value before :
             op.getInputs().take_front(operand.getOperandNumber()))
          source[op.getDim()] =
              source[op.getDim()] - shapeOf(before)[op.getDim()];
      })
      .Case([&](ReshapeOp op) {
        for (const ReshapeGroup &group : getReshapeGroups(op)) {
          AffineExpr rest =
              linearise(pick(index, group.result),
                        computeSuffixProduct(pick(shapeOf(op), group.result)));
          for (int64_t dim : llvm::reverse(llvm::drop_begin(group.input))) {
            source[dim] = rest % shape[dim];
            rest = simplify(rest.floorDiv(shape[dim]));
          }
          source[group.input.front()] = rest;
        }
      })
      .Default([&](Operation *) { source.assign(index); });
  for (AffineExpr &expr : source)
    expr = simplify(expr);
  return source;
}
