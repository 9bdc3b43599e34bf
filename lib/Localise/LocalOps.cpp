//===- LocalOps.cpp - One rank's share of an op ---------------------------===//
//
// Most ops only shrink. Those here have attributes that speak of positions or
// sizes, or can have a result where they have no operand.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/LocalOps.h"

#include "llvm/ADT/TypeSwitch.h"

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

namespace {
struct LocalOpBuilder {
  Value build(Operation *op) { return b.recreate(op, operands, type); }

  Value build(arith::ConstantOp op) {
    auto value = cast<DenseElementsAttr>(op.getValue());
    return b.create<arith::ConstantOp>(value.isSplat() ? value.resizeSplat(type)
                                                       : value.reshape(type));
  }

  Value build(IotaOp op) {
    Value sum = build(op.getOperation());
    bool isSplit = false;
    int64_t first = 0;
    for (auto [dim, stride] : llvm::enumerate(op.getStrides())) {
      const Shard &shard = view.getShard(op, dim);
      isSplit |= stride != 0 && type.getDimSize(dim) != shapeOf(op)[dim];
      first += stride * shard.front().begin;
      if (stride == 0 || shard.size() == 1)
        continue;
      // Each segment skips the indices of the gaps before it.
      SmallVector<Value> skips;
      int64_t expected = shard.front().begin;
      for (Interval segment : shard) {
        skips.push_back(getNumber(stride * (segment.begin - expected),
                                  elementOf(op), segment.size()));
        expected += segment.size();
      }
      sum = b.create<arith::AddIOp>(
          sum, b.broadcast(b.concat(skips, 0), type.getShape(), dim));
    }
    if (!isSplit)
      return sum;
    return b.create<arith::AddIOp>(
        sum, getNumber(first, elementOf(op), type.getShape()));
  }

  Value build(GatherOp op) { return withLocalIndices(op); }
  Value build(ScatterOp op) { return withLocalIndices(op); }

  /// With no runs to keep apart any more, a gather does the same.
  Value build(TakeRowsOp op) {
    Value rows = b.numberRows(shapeOf(operands[0])[0], op.getRun(),
                              type.getDimSize(0), operands[1]);
    return b.create<GatherOp>(type, operands[0], rows, 0);
  }

  Value build(SliceOp op) {
    Dims start;
    for (int64_t dim = 0; dim < rankOf(op); ++dim)
      start.push_back(getLocalWindow(op, dim).offset);
    return b.create<SliceOp>(type, operands[0], start, op.getStep());
  }

  Value build(ResizeOp op) {
    Dims numerators, denominators, phases;
    for (int64_t dim = 0; dim < rankOf(op); ++dim) {
      Window window = getLocalWindow(op, dim);
      numerators.push_back(window.numerator);
      denominators.push_back(window.denominator);
      phases.push_back(window.offset);
    }
    return b.create<ResizeOp>(type, operands[0], list(numerators),
                              list(denominators), list(phases));
  }

  Value build(ConcatOp op) { return b.concat(present(operands), op.getDim()); }

  Value build(ReduceOp op) {
    return operands[0] ? build(op.getOperation()) : fill(op.getKind());
  }

  Value build(MomentsOp op) {
    return operands[0] ? withLocalGroups(op) : fill(Reduction::Moments);
  }

  Value build(NormOp op) { return withLocalGroups(op); }

  Value build(MatmulOp op) {
    return operands[0] ? build(op.getOperation()) : fill(Reduction::Sum);
  }

  Value build(ConvOp op) {
    // Of the terms of a partial result, only the first takes the bias.
    Value bias;
    if (op.getBias() &&
        view.mesh.getPosition(view.rank,
                              view.mesh.resolve(op.getType()).partialAxes) == 0)
      bias = operands[2];
    if (!operands[0])
      return bias ? b.broadcast(bias, type.getShape(), 1)
                  : fill(Reduction::Sum);

    // A shard keeps only the padding that lies at its own edges.
    Dims low, high;
    for (int64_t dim = 2; dim < rankOf(op); ++dim) {
      Window window = getLocalWindow(op, dim);
      int64_t end = window.getFirst(type.getDimSize(dim) - 1) + window.span;
      low.push_back(-window.offset);
      high.push_back(std::max<int64_t>(0, end - shapeOf(operands[0])[dim]));
    }
    return b.create<ConvOp>(type, operands[0], operands[1], bias,
                            op.getStridesAttr(), op.getDilationsAttr(),
                            list(low), list(high));
  }

  /// The op's window, between the local result and the local input.
  template <typename OpTy>
  Window getLocalWindow(OpTy op, int64_t dim) {
    Window window = op.getWindow(dim);
    window.offset += view.getStart(op, dim) * window.numerator -
                     view.getStart(op.getInput(), dim) * window.denominator;
    return window;
  }

  /// The op, with indices that count from the start of the rank's shard.
  template <typename OpTy>
  Value withLocalIndices(OpTy op) {
    int64_t dim = op.getDim();
    SmallVector<Value> local(operands);
    Value &indices = local[op.getIndicesMutable().getOperandNumber()];
    if (shapeOf(operands[0])[dim] != shapeOf(op.getInput())[dim])
      indices = b.create<arith::SubIOp>(
          indices, getNumber(view.getStart(op.getInput(), dim),
                             elementOf(indices), shapeOf(indices)));
    return b.recreate(op, local, type);
  }

  template <typename OpTy>
  Value withLocalGroups(OpTy op) {
    auto local = build(op.getOperation()).template getDefiningOp<OpTy>();
    if (op.getKind() == NormKind::Group)
      local.setCount(op.getCount() * shapeOf(operands[0])[1] /
                     shapeOf(op.getInput())[1]);
    return local;
  }

  /// A rank value, as a tensor.
  Value getNumber(int64_t value, Type element, ArrayRef<int64_t> shape) {
    Value number = view.buildRankValue(b, value);
    if (elementOf(number) != element)
      number = b.create<arith::TruncIOp>(typeOf(number).clone(element), number);
    return b.spread(number, shape);
  }

  /// The term of a rank that has nothing to reduce.
  Value fill(Reduction kind) {
    return b.splat(getIdentity(kind, type.getElementType()), type.getShape());
  }

  DenseI64ArrayAttr list(ArrayRef<int64_t> values) {
    return b.builder.getDenseI64ArrayAttr(values);
  }

  GraphBuilder &b;
  RankView &view;
  ArrayRef<Value> operands;
  RankedTensorType type;
};
} // namespace

bool suffuse::dependsOnPosition(Operation *op, const dist::MeshInfo &mesh) {
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice)
    return isa<IotaOp, GatherOp, ScatterOp, ResizeOp, ConvOp>(op);
  const Sharding &result = mesh.resolve(slice.getType());
  for (auto [dim, split] : llvm::enumerate(result.dims))
    if (!split.axes.empty() && slice.getWindow(dim) != Window())
      return true;
  return false;
}

Value suffuse::buildLocalOp(GraphBuilder &b, RankView &view, Operation *op,
                            ArrayRef<Value> operands) {
  LocalOpBuilder builder{b, view, operands,
                         view.getType(op->getResult(0).getType())};
  auto build = [&](auto concrete) { return builder.build(concrete); };
  return TypeSwitch<Operation *, Value>(op)
      .Case<arith::ConstantOp, IotaOp, GatherOp, ScatterOp, SliceOp, ResizeOp,
            ConcatOp, ReduceOp, MomentsOp, NormOp, MatmulOp, ConvOp,
            TakeRowsOp>(build)
      .Default(build);
}
