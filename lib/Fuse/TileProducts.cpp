//===- TileProducts.cpp - Products that CPU kernels compute themselves ----===//
//
//  1. Describe a matmul or a convolution in five dimensions, and tile it.
//  2. Write the packing of a small filter as graph ops, which end up in the
//     prepare part unless it is narrow. Kernels read other weights as they lie,
//     so the bulk of a large model is in memory only once.
//  3. Put a `plan.product` and the addition of the bias in its place.
//
// Small windows use Winograd's method. Operands of bf16 or i8 are multiplied
// several to a word, where that is faster than in f32.
//
// Grouped convolutions and batches of right-hand sides are left to the library,
// unless the module is exact, and so is what has not been widened to f32.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Fuse/ProductTiling.h"
#include "lib/Passes.h"

#include "mlir/IR/Iterators.h"

namespace suffuse {
#define GEN_PASS_DEF_TILEPRODUCTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// A packed copy is some 15% faster, and is made if it is small beside the
/// result.
static constexpr int64_t resultsOfPackedWeight = 16;

/// A kernel cannot take one depth of a plain filter without reading all.
static bool suitsPacking(const ProductShape &shape, int64_t outputs,
                         int64_t pixels) {
  int64_t taps = product(shape.window);
  return shape.window[0] > 1 ||
         (taps > 1 && outputs * shape.input[4] * taps <=
                          std::max(plan::MultiplyOp::cachedFilterFloats,
                                   outputs * pixels / resultsOfPackedWeight));
}

/// What changes a result's bits follows from one example of the whole result.
static std::optional<ProductShape> describe(ConvOp op) {
  ProductShape shape = describeConvolution(
      op.getInput(), op, shapeOf(op.getFilter()), op.getGeometry());
  for (int64_t dim : {0, 1, 2})
    if (shape.dilations[dim] > 1 && shape.strides[dim] > 1)
      return std::nullopt;
  Dims whole = op.getWholeExtents();
  shape.winograd = {op.getWinogradPoints(), shape.window[2]};
  shape.phase = toThree(op.getPhases(), 0);
  // A window's slab leaves most of the scratch memory to the tile, and short
  // sums keep the errors of six points small.
  if (product(shape.window) > 1)
    shape.longestChunk =
        shape.winograd.points < 6 &&
                suitsPacking(shape, whole[0],
                             product(ArrayRef(whole).drop_front()))
            ? 64
            : 32;
  shape.isPacked =
      suitsPacking(shape, shape.output[4], countOf(op) / shape.output[4]);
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

static Value transformTaps(GraphBuilder &b, Value filter, int64_t dim,
                           plan::Winograd winograd) {
  SmallVector<Value> taps;
  for (int64_t tap = 0; tap < winograd.taps; ++tap)
    taps.push_back(b.narrow(filter, dim, tap, 1));
  return b.concat(winograd.transformTaps(b, taps), dim);
}

/// The bf16 or i8 tensor that `operand` is a wider copy of, or null.
static Value findNarrow(Value operand, Type type) {
  Value source = operand;
  while (
      elementOf(source) != type &&
      isa_and_nonnull<arith::ExtFOp, arith::SIToFPOp>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  return elementOf(source) == type &&
                 plan::isSameOrder(shapeOf(source), plan::getOrder(source),
                                   plan::getOrder(operand))
             ? source
             : Value();
}

/// The narrow type that `op` should multiply in, or null. It would change the
/// order of an exact module's sums.
static Type chooseFactorType(Operation *op, const ProductShape &shape) {
  Builder builder(op);
  TargetAttr target = TargetAttr::of(op);
  SmallVector<Type> types = {builder.getI8Type()};
  if (target.getBf16Dots())
    types.push_back(builder.getBF16Type());
  for (Type type : types)
    if (!isExact(op) && product(shape.window) == 1 &&
        shape.input[4] % plan::countFactorsOfWord(type, target) == 0 &&
        findNarrow(op->getOperand(0), type) &&
        findNarrow(op->getOperand(1), type))
      return type;
  return {};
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
  if (shape.winograd)
    for (int64_t dim : {4, 3})
      filter = transformTaps(b, filter, dim, shape.winograd);
  return b.create<plan::ReorderOp>(filter);
}

namespace {
class ProductBuilder {
public:
  explicit ProductBuilder(unsigned vectorBits) : vectorBits(vectorBits) {}

  Value build(GraphBuilder &b, MatmulOp op) {
    Value rhs = op.getRhs();
    if (!isTileable(op) || (rankOf(rhs) > 2 && !isExact(op)))
      return {};
    int64_t last = rankOf(op) - 1, batch = product(shapeOf(rhs).drop_back(2));
    ProductShape shape{getPointwiseExtents(op.getLhs(), last),
                       getPointwiseExtents(op, last)};
    for (Dims *extents : {&shape.input, &shape.output}) {
      (*extents)[0] = batch;
      (*extents)[3] /= batch;
    }
    bool isTransposed = !plan::isSameOrder(shapeOf(rhs), plan::getOrder(rhs),
                                           dimRange(0, rankOf(rhs)));
    return build(b, op, shape, last, isTransposed);
  }

  Value build(GraphBuilder &b, ConvOp op) {
    if (!isTileable(op) || op.getGroups() != 1)
      return {};
    std::optional<ProductShape> shape = describe(op);
    // A packed filter needs no scratch memory.
    if (shape && isExact(op) && !chooseTiling(*shape, vectorBits))
      shape->isPacked = true;
    Value sums =
        shape ? build(b, op, *shape, 1, /*isTransposed=*/true) : Value();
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

  Value build(GraphBuilder &b, Operation *op, ProductShape shape,
              int64_t channelDim, bool isTransposed) {
    Type narrow = chooseFactorType(op, shape);
    shape.factorsOfWord = plan::countFactorsOfWord(narrow, TargetAttr::of(op));
    std::optional<ProductTiling> tiling = getTiling(op, shape);
    if (!tiling)
      return {};
    Value input = op->getOperand(0), filter = op->getOperand(1);
    if (narrow)
      for (Value *operand : {&input, &filter})
        *operand = findNarrow(*operand, narrow);
    if (shape.isPacked)
      filter = getPacked(filter, op->getLoc(), shape, *tiling);
    Value result = b.create<plan::ProductOp>(
        op->getResult(0).getType(), input, filter,
        shape.winograd && shape.isPacked ? op->getOperand(1) : Value(),
        channelDim, shape.output, shape.input, shape.window, shape.strides,
        shape.dilations, shape.padLow, shape.phase,
        Dims{tiling->height, tiling->width, tiling->channels},
        Dims{tiling->registerPixels, tiling->registerChannels}, tiling->chunk,
        isTransposed, shape.isPacked, shape.winograd.points, isa<MatmulOp>(op),
        isa<MatmulOp>(op) && shape.input[0] > 1,
        narrow ? TypeAttr::get(narrow) : TypeAttr());
    plan::setOrder(result, plan::getOrder(op->getResult(0)));
    return result;
  }

  std::optional<ProductTiling> getTiling(Operation *op,
                                         const ProductShape &shape) {
    std::optional<ProductTiling> &known =
        tilings[{getSignature(op), shape.factorsOfWord}];
    if (!known)
      known = chooseTiling(shape, vectorBits);
    return known;
  }

  /// Beside the definition, it runs no more often than the filter changes.
  Value getPacked(Value filter, Location loc, const ProductShape &shape,
                  const ProductTiling &tiling) {
    Value &known = packed[{filter, tiling.registerChannels, tiling.chunk,
                           shape.winograd.points}];
    if (!known) {
      OpBuilder builder(filter.getContext());
      builder.setInsertionPointAfterValue(filter);
      GraphBuilder b(builder, loc);
      known = pack(b, filter, shape, tiling);
    }
    return known;
  }

  unsigned vectorBits;
  DenseMap<std::pair<Signature, int64_t>, std::optional<ProductTiling>> tilings;
  DenseMap<std::tuple<Value, int64_t, int64_t, int64_t>, Value> packed;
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
    // What widened the narrow factors would still have them stored.
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>(
        [](Operation *op) {
          if (isa<arith::ExtFOp, arith::SIToFPOp>(op) && op->use_empty())
            op->erase();
        });
    if (isExact(getOperation()))
      getOperation().walk([&](ConvOp op) {
        emitError(op.getLoc(), "an exact convolution with so many taps is not "
                               "supported on the CPU");
        signalPassFailure();
      });
  }
};
} // namespace
