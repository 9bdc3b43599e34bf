//===- FoldUpsampling.cpp - Convolves before an upsampling ----------------===//
//
// After x is doubled, taps a, b and c meet only two different elements:
//
//   y[2i]     =      a  x[i - 1] + (b + c) x[i]
//   y[2i + 1] = (a + b) x[i]     +      c  x[i + 1]
//
// In two dimensions that is 4 multiplications for 9, and the upsampled tensor
// is never stored. It comes before layouts, so halos are at the low resolution
// too. Winograd's method makes it 1.44 for 2.25 on a CPU.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_FOLDUPSAMPLINGPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// Whether `op` has each element along `dim` `count` times in a row.
static bool repeats(ResizeOp op, int64_t dim, int64_t count) {
  Window window = op.getWindow(dim);
  return shapeOf(op)[dim] == count * shapeOf(op.getInput())[dim] &&
         window.denominator == count * window.numerator && window.offset >= 0 &&
         window.offset < window.numerator;
}

/// The dimensions that `resize` doubles, or none unless `op` can skip them all.
static Dims findDoubledDims(ConvOp op, ResizeOp resize) {
  ConvGeometry geometry = op.getGeometry();
  Dims doubled;
  for (int64_t dim = 0; dim < rankOf(op); ++dim) {
    if (repeats(resize, dim, 1))
      continue;
    int64_t i = dim - 2;
    if (i < 0 || !repeats(resize, dim, 2) ||
        shapeOf(op.getFilter())[dim] != 3 || geometry.strides[i] != 1 ||
        geometry.dilations[i] != 1 || geometry.padLow[i] != 1 ||
        geometry.padHigh[i] != 1)
      return {};
    doubled.push_back(dim);
  }
  return doubled;
}

/// The two taps along `dim` that give the even results, or the odd.
static Value foldTaps(GraphBuilder &b, Value filter, int64_t dim, bool isOdd) {
  auto getTap = [&](int64_t index) {
    Dims start(rankOf(filter)), shape(shapeOf(filter));
    start[dim] = index;
    shape[dim] = 1;
    return b.slice(filter, start, shape);
  };
  Value first = getTap(0), middle = getTap(1), last = getTap(2);
  Value &widened = isOdd ? first : last;
  widened = b.add(widened, middle);
  return b.concat({first, last}, dim);
}

static Value convolve(GraphBuilder &b, ConvOp op, Value input, Value filter,
                      ConvGeometry geometry, Dims shape,
                      ArrayRef<int64_t> doubled) {
  if (doubled.empty()) {
    SmallVector<Value> operands(op->getOperands());
    operands[0] = input;
    operands[1] = b.cast(filter, elementOf(op.getFilter()));
    auto narrower = b.recreate(op, operands, op.getType().clone(shape))
                        .getDefiningOp<ConvOp>();
    narrower.setPadLow(geometry.padLow);
    narrower.setPadHigh(geometry.padHigh);
    return narrower;
  }
  int64_t dim = doubled.front();
  Dims whole = shape;
  shape[dim] /= 2;
  Dims paired = shape;
  paired.insert(paired.begin() + dim + 1, 1);
  SmallVector<Value> halves;
  for (bool isOdd : {false, true}) {
    geometry.padLow[dim - 2] = !isOdd;
    geometry.padHigh[dim - 2] = isOdd;
    halves.push_back(
        b.reshape(convolve(b, op, input, foldTaps(b, filter, dim, isOdd),
                           geometry, shape, doubled.drop_front()),
                  paired));
  }
  return b.reshape(b.concat(halves, dim + 1), whole);
}

/// A CPU reads the folded filter, which is a larger copy in f32, for each tile.
static bool isWorthFolding(ConvOp op) {
  constexpr int64_t leastExtent = 64;
  return TargetAttr::of(op).isCuda() ||
         (elementOf(op).isF32() && op.getGroups() == 1 && rankOf(op) == 4 &&
          op.getFilter().getDefiningOp<WeightOp>() &&
          std::min(shapeOf(op)[2], shapeOf(op)[3]) >= leastExtent);
}

static Value foldUpsampling(GraphBuilder &b, ConvOp op) {
  // A sum of taps could overflow where no tap does.
  if (elementOf(op.getFilter()).isF16())
    return {};
  // Some models upsample in f32.
  Value upsampled = op.getInput();
  if (auto cast = upsampled.getDefiningOp<arith::TruncFOp>())
    upsampled = cast.getIn();
  // Each dimension may have a resize of its own.
  Dims doubled;
  auto isKnown = [&](int64_t dim) { return llvm::is_contained(doubled, dim); };
  while (auto resize = upsampled.getDefiningOp<ResizeOp>()) {
    Dims more = findDoubledDims(op, resize);
    if (more.empty() || llvm::any_of(more, isKnown))
      break;
    llvm::append_range(doubled, more);
    upsampled = resize.getInput();
  }
  if (doubled.empty() || !isWorthFolding(op))
    return {};
  llvm::sort(doubled);
  Value input = b.cast(upsampled, elementOf(op.getInput()));
  return convolve(b, op, input, b.widen(op.getFilter()), op.getGeometry(),
                  Dims(shapeOf(op)), doubled);
}

namespace {
struct FoldUpsampling : suffuse::impl::FoldUpsamplingPassBase<FoldUpsampling> {
  void runOnOperation() override {
    // It changes bits, and a batch's views may hide the pattern.
    if (isExact(getOperation()))
      return markAllAnalysesPreserved();
    replaceEach<ConvOp>(getOperation(), foldUpsampling);
  }
};
} // namespace
