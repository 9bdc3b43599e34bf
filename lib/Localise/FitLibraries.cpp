//===- FitLibraries.cpp - Products as the target's libraries take them ----===//
//
// No library here multiplies f64, so such a matmul becomes a reduction. oneDNN
// lacks narrow floats on most processors, so for it they are widened, and cuDNN
// cannot give the wide sums of a narrow convolution.
//
// cuDNN pads both ends of a dimension alike, while a shard keeps only the
// padding at its own edge. Such a convolution gets more padding, and a slice
// drops the few outputs too many. That costs a row of work, where padding the
// input would cost a copy of it.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_FITLIBRARIESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static Value reduceProducts(GraphBuilder &b, MatmulOp op) {
  if (!elementOf(op).isF64())
    return {};
  int64_t k = rankOf(op) - 1;
  Dims shape(shapeOf(op.getLhs()));
  shape.push_back(shapeOf(op).back());
  Dims rhsDims = dimRange(0, rankOf(op.getRhs()) - 2);
  rhsDims.append({k, k + 1});
  Value lhs = b.spread(op.getLhs(), shape);
  return b.reduce(Reduction::Sum,
                  b.mul(lhs, b.broadcast(op.getRhs(), shape, rhsDims)), k);
}

static Value padSymmetrically(GraphBuilder &b, ConvOp op) {
  auto [strides, dilations, pad, padHigh] = op.getGeometry();
  if (pad == padHigh)
    return {};
  Dims shape(shapeOf(op)), start(shape.size(), 0);
  for (auto [i, stride] : llvm::enumerate(strides)) {
    int64_t dim = i + 2;
    // Whole strides, so that the wanted windows are among the new ones.
    start[dim] =
        llvm::divideCeil(std::max<int64_t>(0, padHigh[i] - pad[i]), stride);
    pad[i] += start[dim] * stride;
    int64_t padded = shapeOf(op.getInput())[dim] + 2 * pad[i];
    shape[dim] = (padded - op.getWindow(dim).span) / stride + 1;
  }
  auto wider = b.recreate(op, op->getOperands(), op.getType().clone(shape))
                   .getDefiningOp<ConvOp>();
  wider.setPadLow(pad);
  wider.setPadHigh(pad);
  return b.create<SliceOp>(op.getType(), wider, start, Dims(shape.size(), 1));
}

static bool mustWiden(Operation *op, TargetAttr target) {
  if (!op->hasTrait<Product>() || !isNarrowFloat(elementOf(op->getOperand(0))))
    return false;
  auto conv = dyn_cast<ConvOp>(op);
  return !target.multipliesNarrowFloats() || (conv && elementOf(conv).isF32());
}

static void widen(Operation *op) {
  OpBuilder builder(op);
  GraphBuilder b(builder, op->getLoc());
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return b.widen(operand); });
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(typeOf(result).clone(builder.getF32Type()));
  Operation *wide = b.recreateAll(op, operands, types);
  for (auto [old, result] : llvm::zip(op->getResults(), wide->getResults()))
    old.replaceAllUsesWith(b.cast(result, elementOf(old)));
  op->erase();
}

namespace {
struct FitLibraries : suffuse::impl::FitLibrariesPassBase<FitLibraries> {
  void runOnOperation() override {
    TargetAttr target = TargetAttr::of(getOperation());
    replaceEach<MatmulOp>(getOperation(), reduceProducts);
    getOperation().walk([&](Operation *op) {
      if (mustWiden(op, target))
        widen(op);
    });
    if (target.needsSymmetricPadding())
      replaceEach<ConvOp>(getOperation(), padSymmetrically);
  }
};
} // namespace
