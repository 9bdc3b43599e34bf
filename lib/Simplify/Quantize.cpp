//===- Quantize.cpp - Keeps the weights of large products in 8 bits -------===//
//
//  1. Follow each product's operands back to weights, to find their output
//     channels.
//  2. Put 8-bit values times scales in the place of each such weight. The
//     runtime makes those two when it loads floats.
//  3. If the products are to have 8 bits too, take the scales out of each
//  matmul.
//
// Gradients have been written by now. So a weight's is that at the rounded
// weight, and a backward pass never multiplies in 8 bits.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Dist.h"
#include "dialects/Grad/Grad.h"
#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"
#include "lib/Support/ScaleName.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"

namespace suffuse {
#define GEN_PASS_DEF_QUANTIZEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// With so many outputs or terms or fewer, as in a LoRA or a model's first and
/// last layer, a weight is small and its errors count for much.
static constexpr int64_t mostUnquantized = 64;

namespace {
/// A tensor, and the dimension that becomes a product's output channels.
struct Channels {
  Value tensor;
  int64_t dim;
};

struct QuantizedWeight {
  Value values, scales;
  int64_t dim;
};
} // namespace

/// The dimension of the operands of `op` that `dim` of its result comes from.
static std::optional<int64_t> findOperandDim(Operation *op, int64_t dim) {
  using Found = std::optional<int64_t>;
  return TypeSwitch<Operation *, Found>(op)
      .Case([&](TransposeOp transpose) { return transpose.getDims()[dim]; })
      .Case([&](BroadcastOp broadcast) -> Found {
        const int64_t *found = llvm::find(broadcast.getDims(), dim);
        if (found == broadcast.getDims().end())
          return std::nullopt;
        return found - broadcast.getDims().begin();
      })
      .Case([&](ReshapeOp reshape) -> Found {
        for (const ReshapeGroup &group : getReshapeGroups(reshape))
          if (llvm::is_contained(group.result, dim))
            return *llvm::max_element(group.input, [&](int64_t a, int64_t b) {
              return shapeOf(reshape.getInput())[a] <
                     shapeOf(reshape.getInput())[b];
            });
        return std::nullopt;
      })
      .Case<SliceOp, ReverseOp, ConcatOp, dist::ConstrainOp, arith::ExtFOp,
            arith::TruncFOp>([&](auto) { return dim; })
      .Default(std::nullopt);
}

/// The operands of `product` that may be weights.
static SmallVector<Channels> listFactors(Operation *product) {
  if (auto conv = dyn_cast<ConvOp>(product))
    return {{conv.getFilter(), 0}};
  if (auto matmul = dyn_cast<MatmulOp>(product))
    return {{matmul.getRhs(), rankOf(matmul.getRhs()) - 1},
            {matmul.getLhs(), rankOf(matmul.getLhs()) - 2}};
  return {};
}

/// The products but those of a backward pass, which must not change what the
/// forward pass computes.
static SmallVector<Operation *> listForwardProducts(func::FuncOp function) {
  DenseSet<Value> late;
  for (BlockArgument argument : function.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), grad::backwardAttrName))
      late.insert(argument);
  SmallVector<Operation *> products;
  function.walk([&](Operation *op) {
    if (llvm::any_of(op->getOperands(),
                     [&](Value operand) { return late.contains(operand); }))
      late.insert_range(op->getResults());
    else if (op->hasTrait<Product>())
      products.push_back(op);
  });
  return products;
}

static bool isLarge(Channels weight) {
  int64_t outputs = shapeOf(weight.tensor)[weight.dim];
  return std::min(outputs, countOf(weight.tensor) / outputs) > mostUnquantized;
}

/// By the name of each weight of a large product, its output channels.
static llvm::StringMap<int64_t> findChannels(ArrayRef<Operation *> products) {
  llvm::StringMap<int64_t> dims;
  for (Operation *product : products) {
    for (SmallVector<Channels> pending = listFactors(product);
         !pending.empty();) {
      Channels next = pending.pop_back_val();
      Operation *op = next.tensor.getDefiningOp();
      if (!op || isQuantized(elementOf(next.tensor)))
        continue;
      if (auto weight = dyn_cast<WeightOp>(op); weight && isLarge(next))
        dims.try_emplace(weight.getName(), next.dim);
      else if (std::optional<int64_t> dim = findOperandDim(op, next.dim))
        for (Value operand : op->getOperands())
          pending.push_back({operand, *dim});
    }
  }
  return dims;
}

namespace {
struct Quantize : suffuse::impl::QuantizePassBase<Quantize> {
  using Base::Base;

  void runOnOperation() override {
    if (format.empty() && products.empty())
      return markAllAnalysesPreserved();
    if (failed(checkOptions()))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      quantize(function);
  }

private:
  Type findElement() {
    Builder builder(&getContext());
    return llvm::StringSwitch<Type>(format)
        .Case("int8", builder.getI8Type())
        .Case("fp8", builder.getType<Float8E4M3FNType>())
        .Case("fp8_e5m2", builder.getType<Float8E5M2Type>())
        .Default(nullptr);
  }

  LogicalResult checkOptions() {
    Location nowhere = UnknownLoc::get(&getContext());
    TargetAttr target = TargetAttr::of(getOperation());
    if (!products.empty() && format != products)
      return emitError(nowhere, "products in ")
             << products.getValue() << " need weights in "
             << products.getValue() << "; quantize them to that too";
    if (!findElement())
      return emitError(nowhere, "cannot quantize to '")
             << format << "': expected int8, fp8 or fp8_e5m2";
    if (products == "fp8" && target.isCuda() && !target.multipliesFloat8())
      return emitError(nowhere, "products in fp8 need sm_89 or later, but the "
                                "target is ")
             << target.getName()
             << "; without that precision the weights still have 8 bits";
    return success();
  }

  void quantize(func::FuncOp function) {
    SmallVector<Operation *> forward = listForwardProducts(function);
    llvm::StringMap<int64_t> dims = findChannels(forward);
    llvm::StringSet<> names, wanted(llvm::from_range, weights);
    SmallVector<WeightOp> all;
    function.walk([&](WeightOp op) {
      all.push_back(op);
      names.insert(op.getName());
      // A table would be widened whole for the sake of a few rows.
      if (llvm::any_of(op->getUsers(), llvm::IsaPred<GatherOp>) ||
          (!wanted.empty() && !wanted.contains(op.getName())))
        dims.erase(op.getName());
    });
    for (WeightOp op : all)
      if (auto dim = dims.find(op.getName());
          dim != dims.end() && !names.contains(getScaleName(op.getName())))
        replace(op, dim->second);

    for (Operation *product : forward)
      if (auto matmul = dyn_cast<MatmulOp>(product);
          matmul && !products.empty())
        multiplyIn8Bits(matmul);
    sources.clear();
  }

  void replace(WeightOp op, int64_t dim) {
    OpBuilder builder(op);
    GraphBuilder b(builder, op.getLoc());
    Dims shape(rankOf(op), 1);
    shape[dim] = shapeOf(op)[dim];
    Value values =
        b.create<WeightOp>(op.getType().clone(findElement()), op.getName());
    Value scales =
        b.create<WeightOp>(RankedTensorType::get(shape, builder.getF32Type()),
                           getScaleName(op.getName()));
    // A layout that is pinned says how the 8 bits lie.
    Value old = op;
    if (auto pin = dyn_cast_or_null<dist::ConstrainOp>(
            op->hasOneUse() ? *op->user_begin() : nullptr)) {
      values = b.recreate(pin, values, values.getType());
      old = pin;
    }
    Value factors = b.broadcast(scales, shapeOf(op), dimRange(0, rankOf(op)));
    Value widened = b.cast(b.mul(b.cast(values, builder.getF32Type()), factors),
                           elementOf(op));
    sources[widened] = {values, scales, dim};
    old.replaceAllUsesWith(widened);
    if (old != op)
      old.getDefiningOp()->erase();
    op.erase();
  }

  /// Each row of the left operand gets a scale of its own, so a result depends
  /// on neither the mesh nor the rest of the batch.
  void multiplyIn8Bits(MatmulOp op) {
    Value rhs = op.getRhs();
    bool isTransposed = false;
    while (!sources.contains(rhs) &&
           isa_and_nonnull<TransposeOp, arith::TruncFOp>(rhs.getDefiningOp())) {
      if (auto transpose = rhs.getDefiningOp<TransposeOp>())
        isTransposed ^= transpose.getDims().front() != 0;
      rhs = rhs.getDefiningOp()->getOperand(0);
    }
    auto source = sources.find(rhs);
    if (source == sources.end() || rankOf(rhs) != 2 ||
        source->second.dim != (isTransposed ? 0 : 1))
      return;
    auto [values, scales, dim] = source->second;

    OpBuilder builder(op);
    GraphBuilder b(builder, op.getLoc());
    Type f32 = builder.getF32Type();
    auto float8 = dyn_cast<FloatType>(elementOf(values));
    int64_t last = rankOf(op) - 1;
    Value lhs = b.cast(op.getLhs(), f32);
    Value largest = b.reduce(Reduction::Max, b.create<math::AbsFOp>(lhs), last);
    double top =
        float8
            ? APFloat::getLargest(float8.getFloatSemantics()).convertToDouble()
            : INT8_MAX;
    Value ofRows = b.div(largest, b.constant(top, largest));
    ofRows = b.create<arith::MaximumFOp>(
        ofRows, b.constant(std::numeric_limits<float>::min(), ofRows));
    lhs = b.div(lhs, b.spread(ofRows, shapeOf(lhs)));
    if (!float8)
      lhs = b.create<math::RoundEvenOp>(lhs);
    // Bytes have no matmul of their own, and bf16 holds them all.
    auto asFactor = [&](Value bytes) {
      return float8 ? bytes : b.cast(bytes, builder.getBF16Type());
    };
    lhs = asFactor(b.cast(lhs, elementOf(values)));
    rhs = asFactor(isTransposed ? b.transpose(values, {1, 0}) : values);

    // Sums that are not yet scaled would overflow f16.
    Type summed =
        float8 && elementOf(op.getLhs()).isBF16() ? builder.getBF16Type() : f32;
    Value sums =
        b.widen(b.create<MatmulOp>(op.getType().clone(summed), lhs, rhs));
    // The weight's scales first, as they shrink sums that might overflow.
    Value ofColumns = b.reshape(scales, countOf(scales));
    sums = b.mul(sums, b.broadcast(ofColumns, shapeOf(op), last));
    sums = b.mul(sums, b.spread(ofRows, shapeOf(op)));
    op.replaceAllUsesWith(b.cast(sums, elementOf(op)));
    op.erase();
  }

  /// By the value that has replaced a weight.
  DenseMap<Value, QuantizedWeight> sources;
};
} // namespace
