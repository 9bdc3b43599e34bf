//===- ViewRules.cpp - Derivatives of the ops that move elements ----------===//

#include "dialects/Dist/Dist.h"
#include "lib/Expand/Gradients/Pullback.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;
using namespace suffuse::graph;

Value suffuse::sumToShape(GraphBuilder &b, Value value,
                          ArrayRef<int64_t> shape) {
  Dims dims;
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (extent != shapeOf(value)[dim])
      dims.push_back(dim);
  if (dims.empty())
    return value;
  return b.reshape(b.reduce(Reduction::Sum, b.widen(value), dims), shape);
}

/// Zeros but for `gradient`, which stands where the slice was taken.
static Value embed(GraphBuilder &b, Value gradient, ArrayRef<int64_t> start,
                   ArrayRef<int64_t> steps, ArrayRef<int64_t> whole) {
  for (auto [dim, first, step] : llvm::enumerate(start, steps)) {
    Dims shape(shapeOf(gradient));
    int64_t count = shape[dim], low = first;
    if (step > 1 && count > 1) {
      // Whole runs of `step` keep the cuts of a split dimension.
      int64_t phase = first % step;
      shape.insert(shape.begin() + dim + 1, 1);
      gradient =
          b.pad(b.reshape(gradient, shape), dim + 1, phase, step - 1 - phase);
      shape.erase(shape.begin() + dim + 1);
      shape[dim] *= step;
      low -= phase;
      count = std::min(shape[dim], whole[dim] - low);
      gradient = b.narrow(b.reshape(gradient, shape), dim, 0, count);
    }
    gradient = b.pad(gradient, dim, low, whole[dim] - low - count);
  }
  return gradient;
}

/// The only dimension that `op` cuts, if it takes one run of it.
static std::optional<int64_t> findCutDim(SliceOp op) {
  std::optional<int64_t> cut;
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    if (shapeOf(op)[dim] == shapeOf(op.getInput())[dim])
      continue;
    if (cut || op.getStep()[dim] != 1)
      return std::nullopt;
    cut = dim;
  }
  return cut;
}

/// Slices that lie side by side, as the parts of a `chunk` do, are joined.
SmallVector<Value>
suffuse::joinSliceGradients(GraphBuilder &b,
                            MutableArrayRef<std::pair<SliceOp, Value>> slices) {
  llvm::stable_sort(slices, [](auto first, auto second) {
    return std::ranges::lexicographical_compare(first.first.getStart(),
                                                second.first.getStart());
  });
  SmallVector<Value> gradients;
  while (!slices.empty()) {
    SliceOp first = slices.front().first;
    SmallVector<Value> parts = {slices.consume_front().second};
    std::optional<int64_t> dim = findCutDim(first);
    for (int64_t end = dim ? first.getStart()[*dim] + shapeOf(first)[*dim] : 0;
         dim && !slices.empty() && findCutDim(slices.front().first) == dim &&
         slices.front().first.getStart()[*dim] == end;
         end += shapeOf(parts.back())[*dim])
      parts.push_back(slices.consume_front().second);
    gradients.push_back(embed(b, dim ? b.concat(parts, *dim) : parts.front(),
                              first.getStart(), first.getStep(),
                              shapeOf(first.getInput())));
  }
  return gradients;
}

static Value scatterSum(GraphBuilder &b, Value gradient, int64_t dim,
                        Value indices, int64_t extent) {
  gradient = b.widen(gradient);
  Dims shape(shapeOf(gradient));
  shape[dim] = extent;
  Value zeros = b.zeros(elementOf(gradient), shape);
  if (!elementOf(indices).isInteger(64))
    indices = b.create<arith::ExtSIOp>(
        typeOf(indices).clone(b.builder.getI64Type()), indices);
  return b.create<ScatterOp>(zeros.getType(), Update::Sum, zeros, indices,
                             gradient, dim);
}

/// Each element gathers from its first reader, from its second and so on. Those
/// indices are known too, so a split dimension needs only a halo.
static Value sumOverReaders(GraphBuilder &b, Value gradient, int64_t dim,
                            ArrayRef<int64_t> indices, int64_t extent) {
  constexpr size_t mostReaders = 32, mostReadsOfEach = 8;
  std::vector<Dims> readers(extent);
  size_t most = 1;
  for (auto [reader, index] : llvm::enumerate(indices)) {
    if (index < 0 || index >= extent)
      continue;
    readers[index].push_back(reader);
    most = std::max(most, readers[index].size());
  }
  if (most > mostReaders ||
      most * extent > mostReadsOfEach * (extent + indices.size()))
    return scatterSum(
        b, gradient, dim,
        b.create<arith::ConstantOp>(b.builder.getI64TensorAttr(indices)),
        extent);

  Value sum;
  for (size_t turn = 0; turn < most; ++turn) {
    Dims places;
    SmallVector<bool> exist;
    for (const Dims &own : readers) {
      exist.push_back(turn < own.size());
      if (own.empty())
        places.push_back(places.empty() ? 0 : places.back());
      else
        places.push_back(own[std::min(turn, own.size() - 1)]);
    }
    Value term = b.widen(b.gather(gradient, dim, places));
    if (llvm::is_contained(exist, false)) {
      Value mask = b.create<arith::ConstantOp>(DenseElementsAttr::get(
          RankedTensorType::get(extent, b.builder.getI1Type()), exist));
      mask = b.broadcast(mask, shapeOf(term), dim);
      term = b.create<arith::SelectOp>(mask, term, b.constant(0, term));
    }
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

static Value pullBack(GraphBuilder &b, ReshapeOp op, Value g) {
  return b.reshape(g, shapeOf(op.getInput()));
}

static Value pullBack(GraphBuilder &b, TransposeOp op, Value g) {
  return b.transpose(g, invertPermutationVector(op.getDims()));
}

static Value pullBack(GraphBuilder &b, ReverseOp op, Value g) {
  return b.create<ReverseOp>(g.getType(), g, op.getDims());
}

static Value pullBack(GraphBuilder &b, BroadcastOp op, Value g) {
  Dims shape(rankOf(op), 1);
  for (auto [dim, extent] : llvm::zip(op.getDims(), shapeOf(op.getInput())))
    shape[dim] = extent;
  return b.reshape(sumToShape(b, g, shape), shapeOf(op.getInput()));
}

static Value pullBack(GraphBuilder &b, ResizeOp op, Value g) {
  Dims runs, summed;
  for (auto [dim, extent] : llvm::enumerate(shapeOf(op.getInput()))) {
    Window window = op.getWindow(dim);
    int64_t count = shapeOf(op)[dim];
    runs.push_back(extent);
    if (count % extent != 0 || window != Window{1, count / extent}) {
      Dims indices = llvm::map_to_vector(
          llvm::seq(count), [&](int64_t i) { return window.getFirst(i); });
      g = sumOverReaders(b, g, dim, indices, extent);
    } else if (count > extent) {
      summed.push_back(std::ssize(runs));
      runs.push_back(count / extent);
    }
  }
  return b.reduce(Reduction::Sum, b.widen(b.reshape(g, runs)), summed);
}

static Value pullBack(GraphBuilder &b, GatherOp op, Value g) {
  int64_t dim = op.getDim(), extent = shapeOf(op.getInput())[dim];
  Value indices = op.getIndices();
  if (op.getAlong())
    return scatterSum(b, g, dim, indices, extent);
  Dims shape(shapeOf(op.getInput()));
  shape[dim] = countOf(indices);
  g = b.reshape(g, shape);
  DenseElementsAttr known = evaluate(indices);
  // A large table would need as many indices as it has rows.
  if (!known || extent > 16 * countOf(indices))
    return scatterSum(b, g, dim, b.reshape(indices, countOf(indices)), extent);
  Dims numbers =
      llvm::map_to_vector(known.getValues<APInt>(), [](const APInt &index) {
        return index.getSExtValue();
      });
  return sumOverReaders(b, g, dim, numbers, extent);
}

/// A cotangent lies as its value does.
static Value pullBack(GraphBuilder &b, dist::ConstrainOp op, Value g) {
  return b.recreate(op, g, g.getType());
}

/// As in PyTorch, an update that a later one replaces gets a gradient too.
static bool pullBackScatter(ScatterOp op, Pullback &back) {
  if (op.getKind() != Update::Sum && op.getKind() != Update::Replace)
    return false;
  GraphBuilder &b = back.b;
  Value g = back.cotangent, indices = op.getIndices();
  ArrayRef<int64_t> shape = shapeOf(op.getUpdates());
  int64_t dim = op.getDim();
  back.give(op.getInput(), [&]() -> Value {
    if (op.getKind() == Update::Sum)
      return g;
    return b.create<ScatterOp>(g.getType(), Update::Replace, g, indices,
                               b.zeros(elementOf(g), shape), dim);
  });
  back.give(op.getUpdates(), [&] {
    Value taken = b.create<GatherOp>(typeOf(g).clone(shape), g, indices, dim,
                                     op.hasIndexForEach());
    Value isInside =
        b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, indices,
                                b.constant(shapeOf(op)[dim], indices));
    if (!op.hasIndexForEach())
      isInside = b.broadcast(isInside, shape, dim);
    return b.create<arith::SelectOp>(isInside, taken, b.constant(0, taken));
  });
  return true;
}

bool suffuse::pullBackView(Operation *op, Pullback &back) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<ReshapeOp, TransposeOp, ReverseOp, BroadcastOp, ResizeOp, GatherOp,
            dist::ConstrainOp>([&](auto view) {
        back.give(view.getInput(),
                  [&] { return pullBack(back.b, view, back.cotangent); });
        return true;
      })
      .Case([&](ConcatOp concat) {
        int64_t dim = concat.getDim(), first = 0;
        for (Value input : concat.getInputs()) {
          int64_t count = shapeOf(input)[dim];
          back.give(input, [&] {
            return back.b.narrow(back.cotangent, dim, first, count);
          });
          first += count;
        }
        return true;
      })
      .Case([&](ScatterOp scatter) { return pullBackScatter(scatter, back); })
      .Default(false);
}
