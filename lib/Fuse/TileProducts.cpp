//===- TileProducts.cpp - Products that CPU kernels compute themselves ----===//
//
//  1. Describe a matmul or a convolution in five dimensions, and tile it.
//  2. Write the packing of a small filter as graph ops, which end up in the
//     prepare part. Kernels read other weights as they lie, so the bulk of a
//     large model is in memory only once.
//  3. Put a `plan.product` and the addition of the bias in its place.
//
// A 3 x 3 window uses F(2 x 2, 3 x 3) of Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks" (2016): 16 products for 4 pixels, and not 36.
// It only adds and halves, so it is as accurate as the direct sum. Their larger
// tiles are not.
//
// Grouped convolutions and batches of right-hand sides are left to the library.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Fuse/ProductTiling.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_TILEPRODUCTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// With fewer, the transforms cost more than they save.
static constexpr int64_t winogradChannels = 16, winogradPixels = 32;

/// A packed copy is some 15% faster, and is made if it is small beside the
/// result.
static constexpr int64_t resultsOfPackedWeight = 16;

static std::optional<ProductShape> describe(ConvOp op) {
  ProductShape shape = describeConvolution(
      op.getInput(), op, shapeOf(op.getFilter()), op.getGeometry());
  for (int64_t dim : {0, 1, 2})
    if (shape.dilations[dim] > 1 && shape.strides[dim] > 1)
      return std::nullopt;
  shape.isWinograd = NumericsAttr::of(op).getWinograd() &&
                     shape.window[1] == 3 && shape.window[2] == 3 &&
                     shape.strides[1] == 1 && shape.strides[2] == 1 &&
                     shape.input[4] >= winogradChannels &&
                     shape.output[2] * shape.output[3] >= winogradPixels;
  // A kernel cannot take one depth of a plain filter without reading all.
  shape.isPacked = shape.window[0] > 1 ||
                   (product(shape.window) > 1 &&
                    countOf(op.getFilter()) <=
                        std::max(plan::MultiplyOp::cachedFilterFloats,
                                 countOf(op) / resultsOfPackedWeight));
  return shape;
}

static Value padWithZeros(GraphBuilder &b, Value value, int64_t dim,
                          int64_t multiple) {
  Dims shape(shapeOf(value));
  shape[dim] = llvm::alignTo(shape[dim], multiple) - shape[dim];
  if (shape[dim] == 0)
    return value;
  return b.concat({value, b.splat(b.builder.getF32FloatAttr(0), shape)}, dim);
}

/// From three taps along `dim` to the four factors of F(2, 3).
static Value transformTaps(GraphBuilder &b, Value filter, int64_t dim) {
  SmallVector<Value> taps;
  Dims start(rankOf(filter), 0), shape(shapeOf(filter));
  shape[dim] = 1;
  for (; start[dim] < 3; ++start[dim])
    taps.push_back(b.slice(filter, start, shape));
  Value ends = b.add(taps[0], taps[2]), half = b.constant(0.5, ends);
  Value sum = b.mul(b.add(ends, taps[1]), half);
  return b.concat({taps[0], sum, b.mul(b.sub(ends, taps[1]), half), taps[2]},
                  dim);
}

static Value pack(GraphBuilder &b, Value filter, const ProductShape &shape,
                  const ProductTiling &tiling) {
  filter = padWithZeros(b, filter, 0, tiling.registerChannels);
  filter = padWithZeros(b, filter, 1, tiling.chunk);
  Dims cut = {shapeOf(filter)[0] / tiling.registerChannels,
              tiling.registerChannels, shapeOf(filter)[1] / tiling.chunk,
              tiling.chunk};
  cut.append(shape.window);
  filter = b.transpose(b.reshape(filter, cut), {0, 4, 2, 5, 6, 3, 1});
  if (shape.isWinograd)
    filter = transformTaps(b, transformTaps(b, filter, 3), 4);
  return b.create<plan::ReorderOp>(filter);
}

namespace {
class ProductBuilder {
public:
  explicit ProductBuilder(unsigned vectorBits) : vectorBits(vectorBits) {}

  Value build(GraphBuilder &b, MatmulOp op) {
    if (rankOf(op.getRhs()) != 2 || !isTileable(op))
      return {};
    int64_t last = rankOf(op) - 1;
    ProductShape shape{getPointwiseExtents(op.getLhs(), last),
                       getPointwiseExtents(op, last)};
    bool isTransposed = !plan::isSameOrder(shapeOf(op.getRhs()),
                                           plan::getOrder(op.getRhs()), {0, 1});
    return build(b, op, shape, last, isTransposed);
  }

  Value build(GraphBuilder &b, ConvOp op) {
    if (!isTileable(op) || op.getGroups() != 1)
      return {};
    std::optional<ProductShape> shape = describe(op);
    Value sums = shape ? build(b, op, *shape, 1, !shape->isPacked) : Value();
    if (!sums || !op.getBias())
      return sums;
    Value bias = b.create<BroadcastOp>(op.getType(), op.getBias(), Dims{1});
    Value result = b.add(sums, bias);
    for (Value value : {bias, result})
      plan::setOrder(value, plan::getOrder(op));
    return result;
  }

private:
  static bool isTileable(Operation *op) {
    return elementOf(op->getOperand(0)).isF32();
  }

  Value build(GraphBuilder &b, Operation *op, const ProductShape &shape,
              int64_t channelDim, bool isTransposed) {
    std::optional<ProductTiling> tiling = getTiling(op, shape);
    if (!tiling)
      return {};
    Value filter = op->getOperand(1);
    if (shape.isPacked)
      filter = getPacked(filter, op->getLoc(), shape, *tiling);
    Value result = b.create<plan::ProductOp>(
        op->getResult(0).getType(), op->getOperand(0), filter,
        shape.isWinograd ? op->getOperand(1) : Value(), channelDim,
        shape.output, shape.input, shape.window, shape.strides, shape.dilations,
        shape.padLow, Dims{tiling->height, tiling->width, tiling->channels},
        Dims{tiling->registerPixels, tiling->registerChannels}, tiling->chunk,
        isTransposed, shape.isPacked, shape.isWinograd, isa<MatmulOp>(op));
    plan::setOrder(result, plan::getOrder(op->getResult(0)));
    return result;
  }

  std::optional<ProductTiling> getTiling(Operation *op,
                                         const ProductShape &shape) {
    auto [entry, isNew] = tilings.try_emplace(getSignature(op));
    if (isNew)
      entry->second = chooseTiling(shape, vectorBits);
    return entry->second;
  }

  /// Beside the definition, it runs no more often than the filter changes.
  Value getPacked(Value filter, Location loc, const ProductShape &shape,
                  const ProductTiling &tiling) {
    Value &known = packed[{filter, tiling.registerChannels, shape.isWinograd}];
    if (!known) {
      OpBuilder builder(filter.getContext());
      builder.setInsertionPointAfterValue(filter);
      GraphBuilder b(builder, loc);
      known = pack(b, filter, shape, tiling);
    }
    return known;
  }

  unsigned vectorBits;
  DenseMap<Signature, std::optional<ProductTiling>> tilings;
  DenseMap<std::tuple<Value, int64_t, unsigned>, Value> packed;
};

struct TileProducts : suffuse::impl::TileProductsPassBase<TileProducts> {
  void runOnOperation() override {
    TargetAttr target = TargetAttr::of(getOperation());
    if (target.isCuda())
      return markAllAnalysesPreserved();
    ProductBuilder products(target.getVectorBits());
    replaceEach<MatmulOp, ConvOp>(
        getOperation(),
        [&](GraphBuilder &b, auto op) { return products.build(b, op); });
  }
};
} // namespace
