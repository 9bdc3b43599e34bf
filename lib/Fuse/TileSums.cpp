//===- TileSums.cpp - Sums over pixels, in a product's epilogue -----------===//

#include "lib/Fuse/TileSums.h"

using namespace suffuse;

/// Fewer stay in a core's own cache until they are summed.
static constexpr int64_t leastElements = 1 << 18, leastPixels = 256;

/// Along depth, height and width.
static Dims countTiles(plan::ProductOp op) {
  Dims tiles = {op.getExtents()[1]};
  for (int64_t dim : {1, 2})
    tiles.push_back(countParts(op.getExtents()[dim + 1] + op.getPhase()[dim],
                               op.getTile()[dim - 1]));
  return tiles;
}

bool suffuse::sumsPixelsOf(graph::ReduceOp op, plan::ProductOp product) {
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  return op.getKind() == graph::Reduction::Sum && elementOf(op).isF64() &&
         !graph::isExact(op) && !product.getMatmul() &&
         shape == shapeOf(product) && product.getExtents()[0] == shape[0] &&
         op.getDims().equals(dimRange(2, std::ssize(shape))) &&
         plan::isSameOrder(shape, plan::getOrder(op.getInput()),
                           plan::getOrder(product)) &&
         plan::isSameOrder(shapeOf(op), plan::getOrder(op), {0, 1}) &&
         suffuse::product(product.getDilations().drop_front()) == 1 &&
         countOf(product) >= std::max(leastElements, leastPixels * countOf(op));
}

bool suffuse::sumsPixelsOfProduct(graph::ReduceOp op) {
  constexpr size_t mostVisited = 32;
  SetVector<Value> sources;
  sources.insert(op.getInput());
  for (size_t i = 0; i < std::min(sources.size(), mostVisited); ++i) {
    Operation *source = sources[i].getDefiningOp();
    if (!source || source->getBlock() != op->getBlock())
      continue;
    if (auto product = dyn_cast<plan::ProductOp>(source))
      return sumsPixelsOf(op, product);
    if (graph::isElementwise(source))
      sources.insert_range(source->getOperands());
  }
  return false;
}

RankedTensorType suffuse::getTileSumsType(plan::ProductOp product) {
  return RankedTensorType::get({product.getExtents()[0],
                                suffuse::product(countTiles(product)),
                                product.getExtents()[4]},
                               Float64Type::get(product.getContext()));
}

AffineExpr suffuse::getTileSumPosition(plan::ProductOp product) {
  auto at = [&](unsigned dim) {
    return getAffineDimExpr(dim, product.getContext());
  };
  Dims tiles = countTiles(product);
  AffineExpr tile = at(0) * tiles[0] + at(1);
  for (unsigned dim : {1, 2})
    tile = tile * tiles[dim] + (at(dim + 1) + product.getPhase()[dim])
                                   .floorDiv(product.getTile()[dim - 1]);
  return tile * product.getExtents()[4] + at(4);
}
