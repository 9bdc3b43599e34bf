//===- AttentionGrad.cpp - What the kernels of attention's gradients share ===//

#include "lib/Emit/AttentionGrad.h"

using namespace suffuse;
using formula::Expr;

namespace {
enum Buffer : uint8_t { Queries, Keys, Values, Cotangents, Statistics, Mask };
} // namespace

AttentionGradEmitter::AttentionGradEmitter(plan::AttentionGradOp op,
                                           Block &body)
    : MatrixEmitter(op.getLoc(), body), op(op),
      batches(op.getBuffer(Queries).getDimSize(0)),
      heads(op.getBuffer(Queries).getDimSize(1)),
      queries(op.getBuffer(Queries).getDimSize(2)),
      depth(op.getBuffer(Queries).getDimSize(3)),
      keyHeads(op.getBuffer(Keys).getDimSize(1)),
      keys(op.getBuffer(Keys).getDimSize(2)),
      valueDepth(op.getBuffer(Cotangents).getDimSize(3)) {}

AttentionGradEmitter::Head AttentionGradEmitter::getHead(Expr batch, Expr head,
                                                         Expr part) {
  auto get = [&](unsigned buffer, Expr outer) {
    return getMatrix(buffer, op.getBuffer(buffer), outer, head, heads);
  };
  unsigned first = op.getBuffers().size() - op.countWritten();
  Head result{get(Queries, batch),    get(Keys, batch),
              get(Values, batch),     get(Cotangents, batch),
              get(Statistics, batch), get(first, part * batches + batch),
              get(first + 1, batch),  get(first + 2, batch)};
  if (op.getMask()) {
    Matrix &mask = result.mask.emplace(get(Mask, batch));
    std::swap(mask.rows, mask.columns);
    std::swap(mask.rowStride, mask.columnStride);
  }
  return result;
}

Expr AttentionGradEmitter::getLastKey(Expr query) {
  return op.getCausal() ? query
                        : load(body.getArgument(Mask + op.getMask()), query);
}

Expr AttentionGradEmitter::getWeight(const Head &head, Expr product, Expr query,
                                     Expr key) {
  auto getStatistic = [&](int64_t column) {
    return spread(loadReal(head.statistics, query, getInteger(column)),
                  product);
  };
  Expr score = product * op.getScale().convertToDouble();
  if (head.mask)
    score = score + spread(loadReal(*head.mask, key, query), score);
  if (hidesLateKeys())
    score = select(isLess(spread(getLastKey(query), key), key),
                   -formula::infinity, score);
  // The forward pass may have summed the largest score in another order.
  Expr weight = exp(formula::atMost(score - getStatistic(0), 1));
  return weight * getStatistic(1);
}

Expr AttentionGradEmitter::getProductGrad(const Head &head, Expr weight,
                                          Expr weightGrad, Expr query) {
  Expr mean = spread(loadReal(head.statistics, query, getInteger(2)), weight);
  return weight * (weightGrad - mean) * op.getScale().convertToDouble();
}
