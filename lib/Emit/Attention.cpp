//===- Attention.cpp - What the attention kernels of all targets share ----===//

#include "lib/Emit/Attention.h"

using namespace suffuse;
using formula::Expr;
using formula::infinity;

AttentionEmitter::AttentionEmitter(plan::AttentionOp op, Block &body)
    : MatrixEmitter(op.getLoc(), body), op(op),
      element(op.getQuery().getElementType()) {}

AttentionEmitter::Head AttentionEmitter::getHead(Expr index) {
  int64_t heads = op.getQuery().getDimSize(1);
  Expr head = takeDigit(index, heads);
  auto getMatrix = [&](unsigned argument, MemRefType type) {
    return MatrixEmitter::getMatrix(argument, type, index, head, heads);
  };
  size_t last = op.getBufferTypes().size() - op.countWritten();
  Head result{getMatrix(0, op.getQuery()), getMatrix(1, op.getKey()),
              getMatrix(2, op.getValue()), getMatrix(last, op.getOutput())};
  if (op.getMask())
    result.mask = getMatrix(3, *op.getMask());
  if (op.getState())
    result.state = getMatrix(last - 1, *op.getState());
  return result;
}

Expr AttentionEmitter::getLastKey(const Head &head, Expr query) {
  if (op.getCausal())
    return query.apply<arith::MinSIOp>(head.key.rows - 1);
  if (!op.getUpto())
    return query.materialize(head.key.rows - 1);
  Value upto = body.getArgument(op.getMask() ? 4 : 3);
  return load(upto, query.apply<arith::MinSIOp>(head.query.rows - 1))
      .apply<arith::MinSIOp>(head.key.rows - 1);
}

Expr AttentionEmitter::getScore(const Head &head, Expr product, Expr query,
                                Expr key) {
  Expr score = product * op.getScale().convertToDouble();
  if (head.mask)
    score = score + spread(loadReal(*head.mask, query, key), score);
  return score;
}

Expr AttentionEmitter::hideBeyond(Expr lastKey, Expr key, Expr score) {
  return select(isLess(lastKey, spread(key, lastKey)), -infinity, score);
}

AttentionEmitter::Rescale AttentionEmitter::rescale(Expr before, Expr largest) {
  // While all scores are -inf, subtracting the largest would give NaN.
  Expr origin = select(largest == -infinity, 0.0, largest);
  return {largest, origin, exp(before - origin)};
}

Expr AttentionEmitter::getNormaliser(Expr total) {
  Expr isBlind = total == 0.0;
  return select(isBlind, 0.0, 1.0 / total);
}
