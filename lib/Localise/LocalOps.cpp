//===- LocalOps.cpp - One rank's share of an op ---------------------------===//

#include "lib/Localise/LocalOps.h"

using namespace suffuse;
using namespace suffuse::graph;

RankedTensorType RankView::getType(Type whole) const {
  return RankedTensorType::get(mesh.resolve(whole).getLocalShape(mesh, rank),
                               cast<ShapedType>(whole).getElementType());
}

const Shard &RankView::getShard(Value whole, int64_t dim) const {
  return mesh.resolve(whole.getType()).getShard(mesh, rank, dim);
}

void RankView::enter(Operation *op) {
  current = op;
  next.reset();
}

Value RankView::buildRankValue(GraphBuilder &b, int64_t value) {
  if (!next)
    next = firstValues.try_emplace(getSignature(current), rankValues.size())
               .first->second;
  if (next == rankValues.size())
    rankValues.push_back(value);
  return b.create<dist::RankValueOp>(
      RankedTensorType::get({}, b.builder.getI64Type()), (*next)++);
}

Value LocalOpBuilder::fill(Reduction kind, size_t result) {
  RankedTensorType type = getType(result);
  return b.splat(getIdentity(kind, type.getElementType()), type.getShape());
}

Value LocalOpBuilder::getNumber(int64_t value, Type element,
                                ArrayRef<int64_t> shape) {
  Value number = view.buildRankValue(b, value);
  if (elementOf(number) != element)
    number = b.create<arith::TruncIOp>(typeOf(number).clone(element), number);
  return b.spread(number, shape);
}
