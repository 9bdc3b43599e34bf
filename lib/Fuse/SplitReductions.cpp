//===- SplitReductions.cpp - Long reductions, in passes -------------------===//
//
// A first pass reduces the dimensions that are minor in memory, as many as one
// sweep may cover, and so has many rows to share among threads. The passes
// depend on the shape alone, so the thread count cannot change a sum.
//
// Whole dimensions are preferred, because the first pass then keeps its
// operand's shape and fuses with the producer.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Fuse/TileSums.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// The most points of one pass. Across rows each f32 sum has one accumulator
/// and not a vector of them, so it must be shorter to be as accurate.
static int64_t getStageLimit(Reduction kind, Value value,
                             ArrayRef<int64_t> dims) {
  Dims order = plan::getOrder(value);
  llvm::erase_if(order, [&](int64_t dim) { return shapeOf(value)[dim] == 1; });
  bool isRowwise = order.empty() || llvm::is_contained(dims, order.back());
  // A GPU has few threads for each of such rows, so it needs many rows.
  constexpr int64_t smallOnGpu = 1 << 19;
  if (!isRowwise && countOf(value) > smallOnGpu &&
      TargetAttr::of(value.getParentBlock()->getParentOp()).isCuda())
    return 256;
  bool loses = kind == Reduction::Sum && elementOf(value).isF32();
  return loses && !isRowwise ? 512 : plan::maxSweptPoints;
}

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

static Value reduceInPasses(GraphBuilder &b, Reduction kind, Value value,
                            Dims dims) {
  Dims pass;
  int64_t points = 1, limit = getStageLimit(kind, value, dims);
  for (Dims order = plan::getOrder(value); int64_t dim : llvm::reverse(order)) {
    if (!llvm::is_contained(dims, dim))
      continue;
    if (points * shapeOf(value)[dim] <= limit) {
      points *= shapeOf(value)[dim];
      pass.push_back(dim);
      continue;
    }
    // A very short pass would write nearly as much as it reads.
    if (points < limit / 64) {
      value = cutDim(b, value, dim, limit / points, kind);
      for (int64_t &other : llvm::concat<int64_t>(dims, pass))
        other += other > dim;
      dims.push_back(dim + 1);
      pass.push_back(dim + 1);
    }
    break;
  }

  llvm::sort(pass);
  Value reduced = b.reduce(kind, value, pass);
  plan::setOrder(reduced, plan::dropDims(plan::getOrder(value), pass));
  Dims remaining;
  for (auto [index, dim] : llvm::enumerate(otherDims(rankOf(value), pass)))
    if (llvm::is_contained(dims, dim))
      remaining.push_back(index);
  return remaining.empty() ? reduced
                           : reduceInPasses(b, kind, reduced, remaining);
}

namespace {
struct SplitReductions
    : suffuse::impl::SplitReductionsPassBase<SplitReductions> {
  void runOnOperation() override {
    replaceEach<ReduceOp>(getOperation(), [](GraphBuilder &b, ReduceOp op) {
      // Those of an exact module are short, and must not depend on the order.
      if ((roundsSums(op) && isExact(op)) || sumsPixelsOfProduct(op) ||
          countOf(op.getInput()) / countOf(op) <=
              getStageLimit(op.getKind(), op.getInput(), op.getDims()))
        return Value();
      return reduceInPasses(b, op.getKind(), op.getInput(), Dims(op.getDims()));
    });
  }
};
} // namespace
