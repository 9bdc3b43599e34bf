//===- LocalForms.cpp - What one rank does of each op ---------------------===//
//
// Most ops only shrink. The others have attributes that speak of positions or
// sizes, or can have a result where they have no operand.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/LocalOps.h"
#include "lib/OpInterfaces.h"

using namespace suffuse;
using namespace suffuse::graph;

using Values = SmallVector<Value>;

/// The op's window, between the local parts of `reader` and of the input.
static Window getLocalWindow(auto op, const RankView &view, int64_t dim,
                             Value reader) {
  Window window = op.getWindow(dim);
  window.offset += view.getStart(reader, dim) * window.numerator -
                   view.getStart(op.getInput(), dim) * window.denominator;
  return window;
}

template <typename OpTy>
concept OnlyShrinks =
    OneOf<OpTy, WeightOp, SeedOp, ReshapeOp, TransposeOp, BroadcastOp,
          ReverseOp, FromDigitsOp, AttentionOp, FirstRowsOp, PutRowsOp>;

static Values localise(OnlyShrinks auto op, LocalOpBuilder &local) {
  return local.shrink(op);
}

/// Each rank checks its own part.
static Values localise(OneOf<CheckOp, PreviewOp> auto op,
                       LocalOpBuilder &local) {
  return local.operands[0] ? local.shrink(op) : Values();
}

static Values localise(arith::ConstantOp op, LocalOpBuilder &local) {
  auto value = cast<DenseElementsAttr>(op.getValue());
  return {local.b.create<arith::ConstantOp>(
      value.isSplat() ? value.resizeSplat(local.getType())
                      : value.reshape(local.getType()))};
}

static Values localise(IotaOp op, LocalOpBuilder &local) {
  GraphBuilder &b = local.b;
  ArrayRef<int64_t> shape = local.getType().getShape();
  Value sum = local.shrink(op).front();
  bool isSplit = false;
  int64_t first = 0;
  for (auto [dim, stride] : llvm::enumerate(op.getStrides())) {
    const Shard &shard = local.view.getShard(op, dim);
    isSplit |= stride != 0 && shape[dim] != shapeOf(op)[dim];
    first += stride * shard.front().begin;
    if (stride == 0 || shard.size() == 1)
      continue;
    // Each segment skips the indices of the gaps before it.
    Values skips;
    int64_t expected = shard.front().begin;
    for (Interval segment : shard) {
      skips.push_back(local.getNumber(stride * (segment.begin - expected),
                                      elementOf(op), segment.size()));
      expected += segment.size();
    }
    sum = b.create<arith::AddIOp>(sum,
                                  b.broadcast(b.concat(skips, 0), shape, dim));
  }
  if (isSplit)
    sum = b.create<arith::AddIOp>(sum,
                                  local.getNumber(first, elementOf(op), shape));
  return {sum};
}

/// The indices come to count from the start of the rank's shard.
static Values localise(OneOf<GatherOp, ScatterOp> auto op,
                       LocalOpBuilder &local) {
  int64_t dim = op.getDim();
  Values operands(local.operands);
  Value &indices = operands[op.getIndicesMutable().getOperandNumber()];
  if (shapeOf(operands[0])[dim] != shapeOf(op.getInput())[dim])
    indices = local.b.create<arith::SubIOp>(
        indices, local.getNumber(local.view.getStart(op.getInput(), dim),
                                 elementOf(indices), shapeOf(indices)));
  return {local.b.recreate(op, operands, local.getType())};
}

/// With no runs to keep apart any more, a gather does the same.
static Values localise(TakeRowsOp op, LocalOpBuilder &local) {
  Value whole = local.operands[0];
  Value rows =
      local.b.numberRows(shapeOf(whole)[0], op.getRun(),
                         local.getType().getDimSize(0), local.operands[1]);
  return {local.b.create<GatherOp>(local.getType(), whole, rows, 0)};
}

static Values localise(SliceOp op, LocalOpBuilder &local) {
  Dims start;
  for (int64_t dim = 0; dim < rankOf(op); ++dim)
    start.push_back(getLocalWindow(op, local.view, dim, op).offset);
  return {local.b.create<SliceOp>(local.getType(), local.operands[0], start,
                                  op.getStep())};
}

static Values localise(ResizeOp op, LocalOpBuilder &local) {
  Dims numerators, denominators, phases;
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    Window window = getLocalWindow(op, local.view, dim, op);
    numerators.push_back(window.numerator);
    denominators.push_back(window.denominator);
    phases.push_back(window.offset);
  }
  auto own = local.shrink(op).front().getDefiningOp<ResizeOp>();
  own.setNumerators(numerators);
  own.setDenominators(denominators);
  own.setPhases(phases);
  return {own};
}

static Values localise(ConcatOp op, LocalOpBuilder &local) {
  return {local.b.concat(present(local.operands), op.getDim())};
}

static Values localise(ReduceOp op, LocalOpBuilder &local) {
  return local.operands[0] ? local.shrink(op)
                           : Values{local.fill(op.getKind())};
}

static Values localise(DigitSumsOp op, LocalOpBuilder &local) {
  return local.operands[0] ? local.shrink(op)
                           : Values{local.fill(Reduction::Digits)};
}

template <OneOf<NormOp, MomentsOp> OpTy>
static Values localise(OpTy op, LocalOpBuilder &local) {
  if (!local.operands[0])
    return {local.fill(Reduction::Moments)};
  auto own = local.shrink(op).front().template getDefiningOp<OpTy>();
  if (op.getKind() == NormKind::Group)
    own.setCount(op.getCount() * shapeOf(own.getInput())[1] /
                 shapeOf(op.getInput())[1]);
  return {own};
}

static Values localise(MatmulOp op, LocalOpBuilder &local) {
  return local.operands[0] ? local.shrink(op)
                           : Values{local.fill(Reduction::Sum)};
}

/// A shard keeps only the padding that lies at its own edges. `convolved` is
/// the whole result of the convolution, or its cotangent.
static ConvGeometry getLocalGeometry(auto op, Value convolved,
                                     const LocalOpBuilder &local, Value input) {
  ConvGeometry geometry = op.getGeometry();
  for (int64_t dim = 2; dim < rankOf(op); ++dim) {
    Window window = getLocalWindow(op, local.view, dim, convolved);
    int64_t count = sizeOf(local.view.getShard(convolved, dim));
    int64_t end = window.getFirst(count - 1) + window.span;
    geometry.padLow[dim - 2] = -window.offset;
    geometry.padHigh[dim - 2] = std::max<int64_t>(0, end - shapeOf(input)[dim]);
  }
  return geometry;
}

static Values localise(ConvOp op, LocalOpBuilder &local) {
  auto &[b, view, operands, types] = local;
  RankedTensorType type = local.getType();
  // Of the terms of a partial result, only the first takes the bias.
  Value bias;
  if (op.getBias() &&
      view.mesh.getPosition(view.rank,
                            view.mesh.resolve(op.getType()).partialAxes) == 0)
    bias = operands[2];
  if (!operands[0])
    return {bias ? b.broadcast(b.cast(bias, elementOf(op)), type.getShape(), 1)
                 : local.fill(Reduction::Sum)};

  ConvGeometry own = getLocalGeometry(op, op, local, operands[0]);
  auto part = b.create<ConvOp>(type, operands[0], operands[1], bias,
                               op.getStridesAttr(), op.getDilationsAttr(),
                               b.builder.getDenseI64ArrayAttr(own.padLow),
                               b.builder.getDenseI64ArrayAttr(own.padHigh));
  if (!TargetAttr::of(op).isCuda())
    part.setPartOf(
        op, llvm::map_to_vector(dimRange(0, rankOf(op)), [&](int64_t dim) {
          return local.view.getStart(op, dim);
        }));
  return {part};
}

static Values localise(ConvFilterGradOp op, LocalOpBuilder &local) {
  Value cotangent = local.operands[0], input = local.operands[1];
  if (!cotangent || !input)
    return {local.fill(Reduction::Sum)};
  return {local.b.create<ConvFilterGradOp>(
      local.getType(), cotangent, input,
      getLocalGeometry(op, op.getCotangent(), local, input))};
}

static Values localise(AttentionGradOp op, LocalOpBuilder &local) {
  if (local.operands[0])
    return local.shrink(op);
  return {Value(), local.fill(Reduction::Sum, 1),
          local.fill(Reduction::Sum, 2)};
}

/// True is always right, and only makes the ranks slower to sort into classes.
template <typename OpTy>
static bool mayDependOnPosition(OpTy, const dist::MeshInfo &) {
  return !OnlyShrinks<OpTy> &&
         !OneOf<OpTy, arith::ConstantOp, CheckOp, PreviewOp, TakeRowsOp,
                ConcatOp, ReduceOp, DigitSumsOp, NormOp, MomentsOp, MatmulOp,
                AttentionGradOp>;
}

static bool mayDependOnPosition(SliceOp op, const dist::MeshInfo &mesh) {
  for (auto [dim, split] : llvm::enumerate(mesh.resolve(op.getType()).dims))
    if (!split.axes.empty() && op.getWindow(dim) != Window())
      return true;
  return false;
}

namespace {
template <typename OpTy>
struct LocalModel
    : LocalFormOpInterface::ExternalModel<LocalModel<OpTy>, OpTy> {
  Values buildLocal(Operation *op, LocalOpBuilder &local) const {
    return localise(cast<OpTy>(op), local);
  }
  bool dependsOnPosition(Operation *op, const dist::MeshInfo &mesh) const {
    return mayDependOnPosition(cast<OpTy>(op), mesh);
  }
};

struct ElementwiseLocalModel
    : LocalFormOpInterface::FallbackModel<ElementwiseLocalModel> {
  Values buildLocal(Operation *op, LocalOpBuilder &local) const {
    return local.shrink(op);
  }
  bool dependsOnPosition(Operation *, const dist::MeshInfo &) const {
    return false;
  }
};
} // namespace

void suffuse::attachLocalForms(MLIRContext &context) {
  attachToGraphOps<LocalModel>(context);
  attachTo<LocalModel, arith::ConstantOp>(context);
  attachToElementwiseOps<ElementwiseLocalModel>(context);
}
