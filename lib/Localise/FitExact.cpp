//===- FitExact.cpp - Products as our own kernels take them ---------------===//
//
// A library chooses its order of summation by the shapes of a call, and so by
// the mesh and the batch. An exact module therefore calls none. Each rewrite
// here depends only on what all parts of an op have in common.
//
// The sums of floats that are left by now lie on one rank: blocks, short rows
// of norms, attention's scores, and sums of few terms. A CPU's kernel sums one
// dimension in an order that only its extent decides. A GPU's does so only for
// few terms, and takes digits for more.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/Digits.h"
#include "lib/Localise/Taps.h"
#include "lib/Passes.h"
#include "lib/Simplify/ExactSum.h"

namespace suffuse {
#define GEN_PASS_DEF_FITEXACTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static ConvOp convolve(GraphBuilder &b, Type type, ValueRange operands,
                       const ConvGeometry &geometry) {
  auto list = [&](ArrayRef<int64_t> values) {
    return b.builder.getDenseI64ArrayAttr(values);
  };
  return b.create<ConvOp>(type, operands[0], operands[1],
                          operands.size() > 2 ? operands[2] : Value(),
                          list(geometry.strides), list(geometry.dilations),
                          list(geometry.padLow), list(geometry.padHigh));
}

/// A filter's gradient is a convolution that sums over the batch, with the
/// cotangent as its filter.
static Value convolveOverBatch(GraphBuilder &b, ConvFilterGradOp op) {
  Dims swap = dimRange(0, rankOf(op));
  std::swap(swap[0], swap[1]);
  Value input = op.getInput();
  Dims grouped(shapeOf(input)), order = dimRange(0, rankOf(op) + 1);
  grouped[1] = shapeOf(op)[1];
  Dims joined = pick<int64_t>(grouped, swap);
  joined[1] *= op.getGroups();
  grouped.insert(grouped.begin() + 1, op.getGroups());
  std::swap(order[0], order[2]);
  input = b.reshape(b.transpose(b.reshape(input, grouped), order), joined);

  ConvGeometry geometry = op.getGeometry();
  std::swap(geometry.strides, geometry.dilations);
  Dims shape = pick(shapeOf(op), swap);
  for (int64_t dim = 2; dim < rankOf(op); ++dim) {
    Window window = geometry.getWindow(dim, shapeOf(op.getCotangent())[dim]);
    int64_t padded =
        joined[dim] + geometry.padLow[dim - 2] + geometry.padHigh[dim - 2];
    shape[dim] = (padded - window.span) / window.numerator + 1;
  }
  Value sums =
      convolve(b, op.getType().clone(shape),
               {input, b.transpose(op.getCotangent(), swap)}, geometry);
  return b.slice(b.transpose(sums, swap), Dims(rankOf(op)), shapeOf(op));
}

/// With one input for each result, a tile of products would be nearly empty.
static Value addEachTap(GraphBuilder &b, ConvOp op) {
  Value filter = b.widen(op.getFilter());
  ArrayRef<int64_t> window = shapeOf(filter).drop_front(2);
  if (shapeOf(filter)[1] > 1 || product(window) > mostUnrolledTaps)
    return {};
  ConvGeometry geometry = op.getGeometry();
  Value input = repeatChannels(b, b.widen(padInput(b, op.getInput(), geometry)),
                               shapeOf(op)[1]);
  Value taps = b.reshape(filter, {shapeOf(op)[1], product(window)});
  Value total = b.zeros(elementOf(input), shapeOf(op));
  for (int64_t tap = 0; tap < product(window); ++tap) {
    Value met = takeTap(b, input, geometry, window, tap, op);
    total = b.create<math::FmaOp>(
        met, b.broadcast(b.take(taps, 1, tap), shapeOf(op), 1), total);
  }
  if (!op.getBias())
    return total;
  return b.add(total, b.broadcast(b.widen(op.getBias()), shapeOf(op), 1));
}

/// Each group is then what a rank that has only that group would compute.
static Value separateGroups(GraphBuilder &b, ConvOp op) {
  int64_t groups = op.getGroups();
  if (groups == 1)
    return {};
  Dims shape(shapeOf(op));
  shape[1] /= groups;
  SmallVector<Value> parts;
  for (int64_t group = 0; group < groups; ++group) {
    SmallVector<Value> operands;
    for (OpOperand &use : op->getOpOperands()) {
      int64_t dim = &use == &op.getInputMutable();
      int64_t count = shapeOf(use.get())[dim] / groups;
      operands.push_back(b.narrow(use.get(), dim, group * count, count));
    }
    parts.push_back(b.recreate(op, operands, op.getType().clone(shape)));
  }
  return b.concat(parts, 1);
}

/// Where a window has both a stride and a dilation, its taps are laid side by
/// side.
static Value gatherTaps(GraphBuilder &b, ConvOp op) {
  ConvGeometry geometry = op.getGeometry();
  auto isAwkward = [&](int64_t i) {
    return geometry.strides[i] > 1 && geometry.dilations[i] > 1 &&
           shapeOf(op.getFilter())[i + 2] > 1;
  };
  Dims spatial = dimRange(0, rankOf(op) - 2);
  if (llvm::none_of(spatial, isAwkward))
    return {};
  SmallVector<Value> operands(op->getOperands());
  operands[0] = padInput(b, op.getInput(), geometry);
  for (int64_t i : spatial) {
    geometry.padLow[i] = geometry.padHigh[i] = 0;
    if (!isAwkward(i))
      continue;
    int64_t taps = shapeOf(op.getFilter())[i + 2];
    Dims shape(shapeOf(operands[0]));
    shape[i + 2] = shapeOf(op)[i + 2] * taps;
    Value indices = b.iota({shapeOf(op)[i + 2], taps},
                           {geometry.strides[i], geometry.dilations[i]});
    operands[0] =
        b.create<GatherOp>(typeOf(operands[0]).clone(shape), operands[0],
                           b.reshape(indices, shape[i + 2]), i + 2);
    geometry.strides[i] = taps;
    geometry.dilations[i] = 1;
  }
  ConvOp plain = convolve(b, op.getType(), operands, geometry);
  plain.setWhole(op.getWholeExtents());
  plain.setPhase(op.getPhases());
  return plain;
}

/// Whether a kernel treats neighbouring dimensions as one depends on what else
/// it does. Only the rows of norms have several, which are the last.
static Value joinSummedDims(GraphBuilder &b, ReduceOp op) {
  if (!roundsSums(op) || op.getDims().size() < 2 || hasFewTerms(op))
    return {};
  Dims rows(shapeOf(op));
  rows.push_back(countOf(op.getInput()) / countOf(op));
  return b.reduce(Reduction::Sum, b.reshape(op.getInput(), rows), rankOf(op));
}

namespace {
struct FitExact : suffuse::impl::FitExactPassBase<FitExact> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!isExact(module))
      return markAllAnalysesPreserved();
    if (TargetAttr::of(module).isCuda()) {
      replaceEach<ConvFilterGradOp>(module, convolveOverBatch);
      replaceEach<ConvOp>(module, addEachTap);
      replaceEach<ReduceOp>(module, sumWholeRows);
      return;
    }
    for (auto rewrite : {addEachTap, separateGroups, gatherTaps})
      replaceEach<ConvOp>(module, rewrite);
    replaceEach<ReduceOp>(module, joinSummedDims);
  }
};
} // namespace
