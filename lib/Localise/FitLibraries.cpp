//===- FitLibraries.cpp - Products as the target's libraries take them ----===//
//
// No library here multiplies f64, so such a matmul becomes a reduction. On a
// CPU narrow floats are widened, unless oneDNN can put them on AMX's tiles, and
// cuDNN cannot give the wide sums of a narrow convolution. cuBLASLt takes fp8
// only in multiples of 16, and bf16 holds the same numbers.
//
// A shard keeps only the padding at its own edge, but cuDNN takes uneven
// padding at speed only on tensor cores. Any other convolution gets more
// padding, and a slice drops the few outputs too many. That costs a row of
// work, where padding the input would cost a copy of it. Its fast engines also
// count in 32 bits.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"
#include "lib/Simplify/ExactSum.h"

#include "llvm/ADT/TypeSwitch.h"

namespace suffuse {
#define GEN_PASS_DEF_FITLIBRARIESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// The results of `op` from `begin` to `end` along `dim`.
static ConvOp convolvePart(GraphBuilder &b, ConvOp op, int64_t dim,
                           int64_t begin, int64_t end) {
  Window window = dim == 0 ? Window() : op.getWindow(dim);
  int64_t first = window.getFirst(begin);
  int64_t stop = window.getFirst(end - 1) + window.span;
  Dims start(rankOf(op)), read(shapeOf(op.getInput())), shape(shapeOf(op));
  start[dim] = std::max<int64_t>(first, 0);
  read[dim] = std::min(stop, read[dim]) - start[dim];
  shape[dim] = end - begin;

  SmallVector<Value> operands(op->getOperands());
  operands[0] = b.slice(op.getInput(), start, read);
  auto part = b.recreate(op, operands, op.getType().clone(shape))
                  .getDefiningOp<ConvOp>();
  ConvGeometry geometry = op.getGeometry();
  if (dim > 0) {
    geometry.padLow[dim - 2] = start[dim] - first;
    geometry.padHigh[dim - 2] = stop - start[dim] - read[dim];
  }
  part.setPadLow(geometry.padLow);
  part.setPadHigh(geometry.padHigh);
  return part;
}

/// Cuts along the outermost dimension that can be, so that each part is one run
/// of memory.
static Value splitLarge(GraphBuilder &b, ConvOp op, int64_t maxElements) {
  int64_t largest = std::max(countOf(op), countOf(op.getInput()));
  ConvGeometry geometry = op.getGeometry();
  Dims dims = otherDims(rankOf(op), 1);
  llvm::erase_if(dims, [&](int64_t dim) {
    // A part that read only padding would have no input.
    return shapeOf(op)[dim] == 1 ||
           (dim > 0 &&
            op.getWindow(dim).span <=
                std::max(geometry.padLow[dim - 2], geometry.padHigh[dim - 2]));
  });
  if (largest <= maxElements || dims.empty())
    return {};
  int64_t dim = dims.front(), extent = shapeOf(op)[dim];
  int64_t count = std::min(extent, countParts(largest, maxElements));
  SmallVector<Value> parts;
  for (int64_t i = 0; i < count; ++i) {
    ConvOp part =
        convolvePart(b, op, dim, extent * i / count, extent * (i + 1) / count);
    Value smaller = splitLarge(b, part, maxElements);
    parts.push_back(smaller ? smaller : part);
  }
  return b.concat(parts, dim);
}

static bool takesUnevenPadding(ConvOp op) {
  constexpr int64_t channelsOfAccess = 8;
  return isNarrowFloat(elementOf(op)) && op.getGroups() == 1 &&
         shapeOf(op.getInput())[1] % channelsOfAccess == 0 &&
         shapeOf(op)[1] % channelsOfAccess == 0 &&
         *llvm::min_element(op.getGeometry().padHigh) >= 0;
}

static Value padSymmetrically(GraphBuilder &b, ConvOp op) {
  auto [strides, dilations, pad, padHigh] = op.getGeometry();
  if (pad == padHigh || takesUnevenPadding(op))
    return {};
  Dims shape(shapeOf(op)), start(shape.size(), 0);
  for (auto [i, stride] : llvm::enumerate(strides)) {
    int64_t dim = i + 2;
    // Whole strides, so that the wanted windows are among the new ones.
    start[dim] =
        llvm::divideCeil(std::max<int64_t>(0, padHigh[i] - pad[i]), stride);
    pad[i] += start[dim] * stride;
    int64_t padded = shapeOf(op.getInput())[dim] + 2 * pad[i];
    shape[dim] = (padded - op.getWindow(dim).span) / stride + 1;
  }
  auto wider = b.recreate(op, op->getOperands(), op.getType().clone(shape))
                   .getDefiningOp<ConvOp>();
  wider.setPadLow(pad);
  wider.setPadHigh(pad);
  return b.create<SliceOp>(op.getType(), wider, start, Dims(shape.size(), 1));
}

static bool takesFloat8(Operation *matmul, TargetAttr target) {
  return target.multipliesFloat8() && !isExact(matmul) &&
         llvm::all_of(shapeOf(matmul->getOperand(1)),
                      [](int64_t extent) { return extent % 16 == 0; });
}

/// One instruction takes 16 rows, 32 terms and 16 columns. With fewer rows,
/// memory sets the pace. With a ragged last tile of terms oneDNN 3 spreads a
/// NaN to other rows, and 2.6 gives wrong sums, as it does with ragged columns.
static bool fillsTiles(int64_t rows, int64_t terms, int64_t columns) {
  return rows >= 16 && terms % 32 == 0 && columns % 16 == 0;
}

static bool suitsTiles(MatmulOp op) {
  int64_t batch = product(shapeOf(op.getRhs()).drop_back(2));
  int64_t columns = shapeOf(op).back();
  return fillsTiles(countOf(op) / (batch * columns),
                    shapeOf(op.getLhs()).back(), columns);
}

/// oneDNN 2.6 also gets some strides and dilations wrong.
static bool suitsTiles(ConvOp op) {
  ConvGeometry geometry = op.getGeometry();
  int64_t channels = shapeOf(op)[1];
  return op.getGroups() == 1 && product(geometry.strides) == 1 &&
         product(geometry.dilations) == 1 &&
         fillsTiles(countOf(op) / channels, shapeOf(op.getInput())[1],
                    channels);
}

static bool takesNarrowFloats(Operation *op, TargetAttr target) {
  if (target.isCuda())
    return !isa<ConvOp>(op) || !elementOf(op->getResult(0)).isF32();
  return target.getBf16Tiles() && !isExact(op) &&
         !elementOf(op->getOperand(0)).isF16() &&
         llvm::TypeSwitch<Operation *, bool>(op)
             .Case<MatmulOp, ConvOp>([](auto each) { return suitsTiles(each); })
             .Default(false);
}

/// The type that the operands of `op` must be widened to, or null.
static Type findWiderType(Operation *op, TargetAttr target) {
  if (!op->hasTrait<Product>() || !isNarrowFloat(elementOf(op->getOperand(0))))
    return {};
  if (!takesNarrowFloats(op, target))
    return Float32Type::get(op->getContext());
  if (isFloat8(elementOf(op->getOperand(0))) && !takesFloat8(op, target))
    return BFloat16Type::get(op->getContext());
  return {};
}

static void widen(Operation *op, Type type) {
  OpBuilder builder(op);
  GraphBuilder b(builder, op->getLoc());
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isNarrowFloat(elementOf(operand)) ? b.cast(operand, type) : operand;
  });
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(type.isF32() ? typeOf(result).clone(type)
                                 : result.getType());
  Operation *wide = b.recreateAll(op, operands, types);
  for (auto [old, result] : llvm::zip(op->getResults(), wide->getResults()))
    old.replaceAllUsesWith(b.cast(result, elementOf(old)));
  op->erase();
}

namespace {
struct FitLibraries : suffuse::impl::FitLibrariesPassBase<FitLibraries> {
  using Base::Base;

  void runOnOperation() override {
    TargetAttr target = TargetAttr::of(getOperation());
    replaceEach<MatmulOp>(getOperation(), reduceProducts);
    getOperation().walk([&](Operation *op) {
      if (Type type = findWiderType(op, target))
        widen(op, type);
    });
    if (!target.isCuda() || isExact(getOperation()))
      return;
    replaceEach<ConvOp>(getOperation(), [&](GraphBuilder &b, ConvOp op) {
      return splitLarge(b, op, maxElements);
    });
    replaceEach<ConvOp>(getOperation(), padSymmetrically);
  }
};
} // namespace
