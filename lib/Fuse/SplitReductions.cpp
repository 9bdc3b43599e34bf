//===- SplitReductions.cpp - Long reductions, in stages -------------------===//
//
// A first stage reduces the dimensions that are minor in memory, as many as one
// sweep may cover, and so has many rows to share among threads. The stages
// depend on the shape alone, so the thread count cannot change a sum.
//
// Whole dimensions are preferred, because the first stage then keeps its
// operand's shape and fuses with the producer.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// A stage shorter than this would write nearly as much as it reads.
static constexpr int64_t minSweptPoints = 256;

/// Makes `dim` two dimensions, the second at most `limit` long. Pads with the
/// identity of `kind` if no such length divides it.
static Value cutDim(GraphBuilder &b, Value value, int64_t dim, int64_t limit,
                    Reduction kind) {
  Dims shape(shapeOf(value)), order = plan::getOrder(value);
  int64_t extent = shape[dim], length = limit;
  while (length > limit / 8 && extent % length != 0)
    --length;
  if (extent % length != 0) {
    shape[dim] = length - extent % length;
    value = b.concat(
        {value, b.splat(getIdentity(kind, elementOf(value)), shape)}, dim);
    plan::setOrder(value, order);
  }

  shape[dim] = llvm::divideCeil(extent, length);
  shape.insert(shape.begin() + dim + 1, length);
  for (int64_t &other : order)
    other += other > dim;
  order.insert(llvm::find(order, dim) + 1, dim + 1);
  value = b.reshape(value, shape);
  plan::setOrder(value, order);
  return value;
}

static Value reduceInStages(GraphBuilder &b, Reduction kind, Value value,
                            Dims dims) {
  Dims stage;
  int64_t points = 1;
  for (Dims order = plan::getOrder(value); int64_t dim : llvm::reverse(order)) {
    if (!llvm::is_contained(dims, dim))
      continue;
    if (points * shapeOf(value)[dim] <= plan::maxSweptPoints) {
      points *= shapeOf(value)[dim];
      stage.push_back(dim);
      continue;
    }
    if (points < minSweptPoints) {
      value = cutDim(b, value, dim, plan::maxSweptPoints / points, kind);
      for (int64_t &other : llvm::concat<int64_t>(dims, stage))
        other += other > dim;
      dims.push_back(dim + 1);
      stage.push_back(dim + 1);
    }
    break;
  }

  llvm::sort(stage);
  Value reduced = b.reduce(kind, value, stage);
  plan::setOrder(reduced, plan::dropDims(plan::getOrder(value), stage));
  Dims remaining;
  for (auto [index, dim] : llvm::enumerate(otherDims(rankOf(value), stage)))
    if (llvm::is_contained(dims, dim))
      remaining.push_back(index);
  return remaining.empty() ? reduced
                           : reduceInStages(b, kind, reduced, remaining);
}

namespace {
struct SplitReductions
    : suffuse::impl::SplitReductionsPassBase<SplitReductions> {
  void runOnOperation() override {
    replaceEach<ReduceOp>(getOperation(), [](GraphBuilder &b, ReduceOp op) {
      if (countOf(op.getInput()) / countOf(op) <= plan::maxSweptPoints)
        return Value();
      return reduceInStages(b, op.getKind(), op.getInput(), Dims(op.getDims()));
    });
  }
};
} // namespace
