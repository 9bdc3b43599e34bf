//===- MakeExact.cpp - Ops whose bits no layout changes -------------------===//
//
// Sums become sums of digits, which may be split in any way. Products, blocks
// of long sums and short rows of norms are not split along what they sum
// (RuleBuilder.h), and their kernels sum in an order that the other extents do
// not change.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Gradients/Pullback.h"
#include "lib/Passes.h"
#include "lib/Simplify/ExactSum.h"
#include "lib/Simplify/Moments.h"

namespace suffuse {
#define GEN_PASS_DEF_MAKEEXACTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// A norm keeps any other row on one rank.
static void takeMomentsOfLongRows(NormOp op) {
  OpBuilder builder(op);
  GraphBuilder b(builder, op.getLoc());
  if (Rows rows(b, op); !op.getMoments() && !rows.fitInCache())
    op.getMomentsMutable().assign(rows.getMoments(op.getInput()).stack(b));
}

/// Digits cost a CPU several times what a plain sum does. So a long sum begins
/// with plain sums of blocks, which one rank does, in an order that their
/// length decides. A block is a whole line, or a few short ones, so that most
/// splits cut none. Gives null if the sum is short, or its extents have no such
/// block.
static ReduceOp sumBlocksFirst(GraphBuilder &b, ReduceOp op) {
  constexpr int64_t leastTerms = 1 << 15, leastBlock = 256, mostBlock = 2048;
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  if (countOf(op.getInput()) / countOf(op) < leastTerms)
    return {};
  int64_t last = op.getDims().back(), first = last + 1, length = 1, lines = 1;
  while (length < leastBlock && lines == 1 &&
         llvm::is_contained(op.getDims(), first - 1)) {
    int64_t extent = shape[--first],
            taken = std::min(extent, mostBlock / length);
    while (extent % taken != 0)
      --taken;
    length *= taken;
    lines = extent / taken;
  }
  if (length < leastBlock / 4)
    return {};

  Dims blocks(shape.take_front(first));
  blocks.append({lines, length});
  llvm::append_range(blocks, shape.drop_front(last + 1));
  Dims rest = llvm::filter_to_vector(op.getDims(),
                                     [&](int64_t dim) { return dim <= first; });
  Value sums =
      b.reduce(Reduction::Sum, b.reshape(op.getInput(), blocks), first + 1);
  return b.create<ReduceOp>(op.getType(), Reduction::Sum, sums, rest);
}

static Value sumDigits(GraphBuilder &b, ReduceOp op) {
  if (!roundsSums(op) || (!op.getExact() && (!isExact(op) || hasFewTerms(op))))
    return {};
  // One that is exact by itself has the same bits in any module.
  OwningOpRef<ReduceOp> ofBlocks;
  if (!op.getExact() && !TargetAttr::of(op).isCuda())
    ofBlocks = sumBlocksFirst(b, op);
  if (ofBlocks)
    op = *ofBlocks;
  ExactSum sum(b, op, /*isBinned=*/true);
  Dims shape(shapeOf(op));
  shape.push_back(DigitSumsOp::headerSize + sum.places);
  Value digits = b.create<DigitSumsOp>(
      RankedTensorType::get(shape, b.builder.getI64Type()), sum.input, sum.dims,
      sum.width, sum.squares);
  return b.create<FromDigitsOp>(op.getType().clone(b.builder.getF64Type()),
                                digits, sum.width);
}

/// On a GPU, an attention that keeps its state for a backward pass may have
/// another kernel than one that does not.
static Value finishApart(GraphBuilder &b, AttentionOp op) {
  return op.getUnfinished() ? Value() : keepState(b, op).result;
}

namespace {
struct MakeExact : suffuse::impl::MakeExactPassBase<MakeExact> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (isExact(module)) {
      replaceEach<MatmulOp>(module, reduceProducts);
      module.walk(takeMomentsOfLongRows);
      replaceEach<MomentsOp, ReduceOp>(module, [](GraphBuilder &b, auto op) {
        return spellOutMoments(b, op);
      });
      if (TargetAttr::of(module).isCuda())
        replaceEach<AttentionOp>(module, finishApart);
    }
    replaceEach<ReduceOp>(module, sumDigits);
  }
};
} // namespace
