//===- TileFilterGrads.cpp - Sums of outer products, on the CPU -----------===//
//
// The gradient of a filter or of a weight is small, and sums over all pixels.
// So tasks share out the pixels too, and a reduction adds their parts. The
// parts depend on the shapes alone, so the thread count cannot change a sum.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Fuse/ProductTiling.h"
#include "lib/Passes.h"
#include "lib/Support/Limits.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_TILEFILTERGRADSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static constexpr int64_t wantedTasks = 16, partsIfExact = 4;
/// With fewer, a matmul's result is most of its memory traffic.
static constexpr int64_t leastRows = 64;

/// The length of the fewest equal parts of `extent` that are at most `most`.
static int64_t cutEvenly(int64_t extent, int64_t most, int64_t multiple = 1) {
  int64_t length = countParts(extent, countParts(extent, most));
  return std::min<int64_t>(extent, llvm::alignTo(length, multiple));
}

namespace {
struct Tiling {
  /// If `isExact`, the channels have no say in how the pixels are cut.
  Tiling(const ProductShape &shape, int64_t groups, bool isExact)
      : shape(shape), inputs(shape.input[4] / groups),
        outputs(shape.output[4] / groups),
        rows(countParts(shape.output[2], shape.dilations[1])),
        columns(countParts(shape.output[3], shape.dilations[2])) {
    bool hasWindow = shape.window[1] * shape.window[2] > 1;
    chunk = hasWindow ? 64 : 256;
    block = hasWindow ? 96 : 192;
    auto fitChannels = [&] {
      chunk = std::min(chunk, cutEvenly(inputs, chunk, 16));
      block = std::min(block, cutEvenly(outputs, block, 12));
    };
    if (!isExact)
      fitChannels();
    width = cutEvenly(columns, rows > 1 ? 32 : 128);
    height = cutEvenly(rows, (hasWindow ? 192 : 128) / width);
    for (int64_t *size : {&height, &width, &block, &chunk})
      while (!fits() && *size > 1)
        *size = countParts(*size, 2);
    if (isExact)
      fitChannels();

    int64_t tasks = groups * shape.window[0] * countParts(inputs, chunk) *
                    countParts(outputs, block);
    int64_t tiles = shape.output[0] * shape.output[1] *
                    countParts(rows, height) * countParts(columns, width);
    // A part should do far more than write and sum its copy of the result.
    int64_t pixels = product(shape.output) / shape.output[4];
    parts = std::min({isExact ? partsIfExact : countParts(wantedTasks, tasks),
                      tiles, std::max<int64_t>(1, pixels / 512)});
  }

  /// The kernel rounds its scratch memory up to whole registers.
  bool fits() const {
    int64_t patch = ((height - 1) * shape.strides[1] + shape.window[1]) *
                    ((width - 1) * shape.strides[2] + shape.window[2]) *
                    (chunk + 16);
    int64_t sums = shape.window[1] * (shape.window[2] * chunk + 64);
    return 4 * (patch + (block + 32) * (sums + height * width)) <=
           kernelStackBytes * 3 / 4;
  }

  const ProductShape &shape;
  int64_t inputs, outputs, rows, columns;
  int64_t chunk, block, width, height, parts;
};

struct TileFilterGrads
    : suffuse::impl::TileFilterGradsPassBase<TileFilterGrads> {
  void runOnOperation() override {
    if (TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    kernels.clear();
    replaceEach<MatmulOp, ConvFilterGradOp>(
        getOperation(), [&](GraphBuilder &b, auto op) { return tile(b, op); });
  }

  Value tile(GraphBuilder &b, MatmulOp op) {
    auto liesAs = [](Value value, ArrayRef<int64_t> order) {
      return plan::isSameOrder(shapeOf(value), plan::getOrder(value), order);
    };
    Value lhs = op.getLhs(), rhs = op.getRhs();
    if (isExact(op) || rankOf(op) != 2 || !elementOf(lhs).isF32() ||
        shapeOf(rhs)[0] < leastRows || liesAs(lhs, {0, 1}) ||
        !liesAs(rhs, {0, 1}))
      return {};
    return sum(b, op,
               {getPointwiseExtents(rhs, 1), getPointwiseExtents(lhs, 0)}, 1,
               shapeOf(op));
  }

  Value tile(GraphBuilder &b, ConvFilterGradOp op) {
    ProductShape shape = describeConvolution(op.getInput(), op.getCotangent(),
                                             shapeOf(op), op.getGeometry());
    Dims order = plan::getChannelsLast(rankOf(op));
    Value total = sum(b, op, shape, op.getGroups(), pick(shapeOf(op), order));
    if (!total)
      return {};
    total = b.transpose(total, invertPermutationVector(order));
    plan::setOrder(total, order);
    return total;
  }

  /// Row-major, in the shape of `result`.
  Value sum(GraphBuilder &b, Operation *op, const ProductShape &shape,
            int64_t groups, ArrayRef<int64_t> result) {
    Tiling tiling(shape, groups, isExact(op));
    if (!tiling.fits()) {
      emitError(op->getLoc(), "the gradient of a filter with so many taps is "
                              "not supported on the CPU");
      signalPassFailure();
      return {};
    }
    plan::FilterGradOp &kernel = kernels[getSignature(op)];
    if (!kernel) {
      OpBuilder builder(op->getParentOfType<func::FuncOp>());
      kernel = plan::FilterGradOp::create(
          builder, op->getLoc(),
          fmt::format("filter_grad{}", kernels.size() - 1), shape.output,
          shape.input, shape.window, shape.strides, shape.dilations,
          shape.padLow, groups, tiling.parts, tiling.block, tiling.chunk,
          Dims{tiling.height, tiling.width}, isa<MatmulOp>(op),
          /*tasks=*/nullptr, /*threads=*/nullptr);
    }
    Dims terms(result);
    if (tiling.parts > 1)
      terms.insert(terms.begin(), tiling.parts);
    Value parts =
        b.create<plan::DispatchOp>(
             typeOf(op->getResult(0)).clone(terms),
             FlatSymbolRefAttr::get(kernel.getSymNameAttr()), op->getOperands())
            .getResult(0);
    if (tiling.parts == 1)
      return parts;
    if (!isExact(op))
      return b.reduce(Reduction::Sum, parts, 0);
    Value total = b.take(parts, 0, 0);
    for (int64_t part = 1; part < tiling.parts; ++part)
      total = b.add(total, b.take(parts, 0, part));
    return total;
  }

  DenseMap<Signature, plan::FilterGradOp> kernels;
};
} // namespace
