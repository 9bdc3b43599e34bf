//===- FitGradients.cpp - Gradients of products, as a target takes them ---===//

#include "lib/Localise/LibraryAttention.h"
#include "lib/Localise/Taps.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_FITGRADIENTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// Each part has a copy of the queries' gradient. The count follows from the
/// shapes alone, so that the threads cannot change a sum. The mesh can.
static int64_t countKeyParts(AttentionGradOp op) {
  constexpr int64_t wantedTasks = 16, mostParts = 8, leastKeys = 256;
  if (TargetAttr::of(op).isCuda() || isExact(op))
    return 1;
  ArrayRef<int64_t> key = shapeOf(op.getKey());
  return std::min({countParts(wantedTasks, key[0] * key[1]), mostParts,
                   countParts(key[2], leastKeys)});
}

/// A log-sum-exp cannot stand for a row that a huge number hides.
static bool goesToLibrary(AttentionGradOp op) {
  int64_t mostDepth = TargetAttr::of(op).getModel() == "sm_90" ? 256 : 128;
  return op.getAttended() && suitsLibrary(op) &&
         shapeOf(op.getQuery())[2] > 1 &&
         std::max(shapeOf(op.getKey())[3], shapeOf(op.getValue())[3]) <=
             mostDepth &&
         !(op.getMask() && mayBeHuge(op.getMask()));
}

/// A query that sees nothing gets one that leaves all its weights zero.
static Value getLogSumExp(GraphBuilder &b, Value statistics) {
  Value origin = b.take(statistics, 3, 0);
  return b.sub(origin, b.create<math::LogOp>(b.take(statistics, 3, 1)));
}

/// `terms` has several for each index of `dim` of `whole`: side by side if that
/// is the heads, and a whole batch apart otherwise.
static Value sumTerms(GraphBuilder &b, Value terms, Value whole, int64_t dim) {
  Dims shape(shapeOf(whole));
  int64_t count = shapeOf(terms)[dim] / shape[dim], summed = 2 * dim;
  shape.insert(shape.begin() + summed, count);
  if (count > 1)
    terms = b.reduce(Reduction::Sum, b.widen(b.reshape(terms, shape)), summed);
  return b.cast(terms, elementOf(whole));
}

static void fitAttention(AttentionGradOp op) {
  OpBuilder builder(op);
  GraphBuilder b(builder, op.getLoc());
  Value query = op.getQuery(), key = op.getKey(), value = op.getValue();
  Value mask = op.getMask(), attended, logSumExp;
  if (goesToLibrary(op)) {
    key = repeatChannels(b, key, shapeOf(query)[1]);
    value = repeatChannels(b, value, shapeOf(query)[1]);
    mask = mask ? alignRows(b, mask) : mask;
    attended = op.getAttended();
    logSumExp = getLogSumExp(b, op.getStatistics());
  }
  Dims terms(shapeOf(query));
  terms[0] *= countKeyParts(op);
  bool causal = isCausal(op.getUpto());
  auto fitted = b.create<plan::AttendGradOp>(
      typeOf(query).clone(terms), key.getType(), value.getType(), query, key,
      value, op.getCotangent(), op.getStatistics(), mask,
      causal ? Value() : op.getUpto(), attended, logSumExp, causal,
      op.getScale(), /*fallback=*/nullptr);
  for (auto [index, old, result] :
       llvm::enumerate(op.getResults(), fitted.getResults()))
    old.replaceAllUsesWith(sumTerms(b, result, old, index > 0));
  op.erase();
}

//===----------------------------------------------------------------------===//
// Filters
//===----------------------------------------------------------------------===//

/// The CPU's kernel has a group's inputs in its lanes, and here there is one.
static Value reduceEachTap(GraphBuilder &b, ConvFilterGradOp op) {
  ArrayRef<int64_t> window = shapeOf(op).drop_front(2);
  if (op.getGroups() == 1 || shapeOf(op)[1] > 1 ||
      product(window) > mostUnrolledTaps)
    return {};
  ConvGeometry geometry = op.getGeometry();
  Value cotangent = op.getCotangent();
  Value input =
      padInput(b, repeatChannels(b, op.getInput(), shapeOf(op)[0]), geometry);
  SmallVector<Value> taps;
  for (int64_t tap = 0; tap < product(window); ++tap) {
    Value met = takeTap(b, input, geometry, window, tap, cotangent);
    taps.push_back(b.reduce(Reduction::Sum, b.mul(cotangent, met),
                            otherDims(rankOf(op), 1)));
  }
  return b.reshape(b.stack(taps), shapeOf(op));
}

/// cuDNN's fast engines need even padding, and give the operands' type.
static Value fitToLibrary(GraphBuilder &b, ConvFilterGradOp op) {
  ConvGeometry geometry = op.getGeometry();
  Value input = op.getInput();
  for (auto [i, low, high] :
       llvm::enumerate(geometry.padLow, geometry.padHigh)) {
    int64_t dim = i + 2;
    int64_t room = shapeOf(input)[dim] + 2 * low - op.getWindow(dim).span;
    if (room < 0 ||
        room / geometry.strides[i] + 1 != shapeOf(op.getCotangent())[dim]) {
      int64_t even = std::min(low, high);
      input = b.pad(input, dim, low - even, high - even);
      low = even;
    }
    high = low;
  }
  return b.create<ConvFilterGradOp>(op.getType().clone(elementOf(input)),
                                    op.getCotangent(), input, geometry);
}

namespace {
struct FitGradients : suffuse::impl::FitGradientsPassBase<FitGradients> {
  void runOnOperation() override {
    getOperation().walk(fitAttention);
    if (isExact(getOperation()))
      return;
    replaceEach<ConvFilterGradOp>(
        getOperation(),
        TargetAttr::of(getOperation()).isCuda() ? fitToLibrary : reduceEachTap);
  }
};
} // namespace
