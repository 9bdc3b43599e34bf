//===- ProductRules.cpp - Derivatives of matmul, convolution, attention ---===//

#include "lib/Expand/Gradients/Pullback.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace suffuse;
using namespace suffuse::graph;

static Value swapLast(GraphBuilder &b, Value matrices) {
  Dims dims = dimRange(0, rankOf(matrices));
  std::swap(dims.end()[-1], dims.end()[-2]);
  return b.transpose(matrices, dims);
}

static Value multiply(GraphBuilder &b, Value lhs, Value rhs) {
  Dims shape(shapeOf(lhs));
  shape.back() = shapeOf(rhs).back();
  return b.create<MatmulOp>(typeOf(lhs).clone(shape), lhs, rhs);
}

static void pullBack(MatmulOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value lhs = op.getLhs(), rhs = op.getRhs();
  Value g = b.cast(back.cotangent, elementOf(lhs));
  back.give(rhs, [&] {
    auto asRows = [&](Value value) {
      int64_t columns = shapeOf(value).back();
      return rankOf(rhs) > 2
                 ? value
                 : b.reshape(value, {countOf(value) / columns, columns});
    };
    Value inputs = asRows(lhs), outputs = asRows(g);
    // A linear layer's gradient then comes out as its weight lies.
    if (rhs.getDefiningOp<TransposeOp>())
      return swapLast(b, multiply(b, swapLast(b, outputs), inputs));
    return multiply(b, swapLast(b, inputs), outputs);
  });
  back.give(lhs, [&] { return multiply(b, g, swapLast(b, rhs)); });
}

static void pullBack(ConvOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value input = op.getInput(), filter = op.getFilter();
  Value g = b.cast(back.cotangent, elementOf(input));
  back.give(op.getBias(), [&] {
    return b.reduce(Reduction::Sum, b.widen(g), otherDims(rankOf(g), 1));
  });
  back.give(filter, [&] {
    return b.create<ConvFilterGradOp>(filter.getType(), g, input,
                                      op.getGeometry());
  });
  back.give(input, [&] {
    return buildConvTranspose(b, g, filter, /*bias=*/{}, op.getGeometry(),
                              shapeOf(input));
  });
}

static Value zeroWhere(GraphBuilder &b, Value value, Value tested,
                       double number) {
  Value isMet = b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, tested,
                                        b.constant(number, tested));
  return b.create<arith::SelectOp>(isMet, b.constant(0, value), value);
}

Residuals::Attention suffuse::keepState(GraphBuilder &b, AttentionOp op) {
  OpBuilder::InsertionGuard guard(b.builder);
  b.builder.setInsertionPoint(op);
  Dims shape(shapeOf(op));
  int64_t depth = std::exchange(shape.back(), shape.back() + 2);
  auto state = b.recreate(op, op->getOperands(),
                          RankedTensorType::get(shape, b.builder.getF32Type()))
                   .getDefiningOp<AttentionOp>();
  state.setUnfinished(true);
  Value largest = b.take(state, 3, depth), total = b.take(state, 3, depth + 1);
  Value inverse = zeroWhere(b, b.div(b.constant(1, total), total), total, 0);
  Value sums = b.narrow(state, 3, 0, depth);
  return {b.cast(b.mul(sums, b.spread(inverse, shapeOf(op))), elementOf(op)),
          zeroWhere(b, largest, largest, -INFINITY), inverse};
}

/// It may be as large as the scores, so those are written out.
static Value buildMaskGradient(GraphBuilder &b, AttentionOp op, Value g,
                               const Residuals::Attention &state, Value delta) {
  auto multiplyRows = [&](Value ofQueries, Value ofKeys) {
    Dims shape(shapeOf(ofKeys));
    shape[1] = shapeOf(op)[1];
    ofKeys = b.widen(b.create<ResizeOp>(typeOf(ofKeys).clone(shape), ofKeys,
                                        nullptr, nullptr, nullptr));
    ofKeys = swapLast(b, ofKeys);
    return multiply(b, b.widen(ofQueries), ofKeys);
  };
  Value scores = multiplyRows(op.getQuery(), op.getKey());
  ArrayRef<int64_t> shape = shapeOf(scores);
  scores = b.mul(scores, b.constant(op.getScale().convertToDouble(), scores));
  scores = b.add(scores, b.spread(b.widen(op.getMask()), shape));
  Value weights =
      b.create<math::ExpOp>(b.sub(scores, b.spread(state.origin, shape)));
  weights = b.mul(weights, b.spread(state.inverseTotal, shape));
  if (Value upto = op.getUpto()) {
    Value key = b.iota(shape, {0, 0, 0, 1});
    Value isLate = b.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, key,
                                           b.broadcast(upto, shape, 2));
    weights =
        b.create<arith::SelectOp>(isLate, b.constant(0, weights), weights);
  }
  Value ofWeights = multiplyRows(g, op.getValue());
  Value gradient = b.mul(weights, b.sub(ofWeights, b.spread(delta, shape)));
  return sumToShape(b, gradient, shapeOf(op.getMask()));
}

static void pullBack(AttentionOp op, Pullback &back) {
  GraphBuilder &b = back.b;
  Residuals::Attention &state = back.residuals.attentions[op];
  if (!state.result)
    state = keepState(b, op);
  Value g = b.cast(back.cotangent, elementOf(op)), wide = b.widen(g);
  Value delta = b.reduce(Reduction::Sum, b.mul(wide, b.widen(op)), 3);
  back.give(op.getMask(),
            [&] { return buildMaskGradient(b, op, g, state, delta); });

  ValueRange operands = op->getOperands().take_front(3);
  bool mayUseLibrary = TargetAttr::of(op).isCuda() &&
                       isNarrowFloat(elementOf(op)) && !isExact(op);
  auto gradients = b.create<AttentionGradOp>(
      op.getQuery().getType(), op.getKey().getType(), op.getValue().getType(),
      op.getQuery(), op.getKey(), op.getValue(), g,
      b.stack({state.origin, state.inverseTotal, delta}), op.getMask(),
      op.getUpto(), mayUseLibrary ? Value(op) : Value(), op.getScale());
  for (auto [operand, gradient] : llvm::zip(operands, gradients.getResults()))
    back.give(operand, [&] { return gradient; });
}

bool suffuse::pullBackProduct(Operation *op, Pullback &back) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<MatmulOp, ConvOp, AttentionOp>([&](auto product) {
        pullBack(product, back);
        return true;
      })
      .Default(false);
}
