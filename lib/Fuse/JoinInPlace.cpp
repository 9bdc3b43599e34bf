//===- JoinInPlace.cpp - Computes the parts of a concat in place ----------===//
//
// A concat that a library reads is a pass over memory. But a matmul, attention
// and an exchange can write through strides, and so can the kernel that ends a
// norm. Any other part needs a launch of its own, so at most half may be such.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/Storage.h"
#include "lib/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

namespace suffuse {
#define GEN_PASS_DEF_JOININPLACEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

namespace {
/// A value, and where it belongs in the joined tensor.
struct Part {
  Value value;
  Dims strides;
  int64_t offset = 0;
  /// Whether its op writes it there, as opposed to a kernel.
  bool isDirect = false;
};
} // namespace

/// The op of `value`, if nothing else needs it and it is in `block`.
static Operation *findOwnOp(Value value, Block *block) {
  return value.hasOneUse() && value.getParentBlock() == block
             ? value.getDefiningOp()
             : nullptr;
}

/// The same place, for what `part` is rearranged from.
static Part skipViews(Part part, Block *block) {
  while (rearranges(findOwnOp(part.value, block))) {
    Operation *op = part.value.getDefiningOp();
    std::optional<Dims> strides = part.strides;
    if (auto transpose = dyn_cast<TransposeOp>(op))
      strides = pick<int64_t>(part.strides,
                              invertPermutationVector(transpose.getDims()));
    else if (isa<ReshapeOp>(op))
      strides = plan::reshapeStrides(shapeOf(part.value), part.strides,
                                     shapeOf(op->getOperand(0)));
    if (!strides)
      break;
    part = {op->getOperand(0), *strides, part.offset};
  }
  return part;
}

static void listParts(ConcatOp op, Part next, SmallVector<Part> &parts,
                      DenseSet<Operation *> &nested) {
  for (Value input : op.getInputs()) {
    next.value = input;
    Part source = skipViews(next, op->getBlock());
    Operation *own = findOwnOp(source.value, op->getBlock());
    source.isDirect =
        own && takesStrides(own, source.value, source.strides, source.offset);
    if (auto inner = dyn_cast_or_null<ConcatOp>(own)) {
      nested.insert(inner);
      listParts(inner, source, parts, nested);
    } else {
      parts.push_back(source.isDirect ? source : next);
    }
    next.offset += shapeOf(input)[op.getDim()] * next.strides[op.getDim()];
  }
}

/// A kernel stores neighbouring elements together.
static bool suitsKernel(const Part &part) {
  for (Dims order = plan::getOrder(part.value);
       int64_t dim : llvm::reverse(order))
    if (shapeOf(part.value)[dim] > 1)
      return part.strides[dim] == 1;
  return true;
}

static bool isWorthJoining(ConcatOp op, ArrayRef<Part> parts) {
  int64_t copies = 0;
  for (const Part &part : parts) {
    if (part.isDirect)
      continue;
    // A kernel that reads the concat would have computed this part for free.
    if (!suitsKernel(part) || !isStored(op))
      return false;
    copies += !endsSweep(part.value);
  }
  return 2 * copies <= std::ssize(parts);
}

static void join(ConcatOp op, ArrayRef<Part> parts) {
  OpBuilder builder(op);
  SmallVector<Value> values;
  Dims offsets;
  for (const Part &part : parts) {
    Value placed = part.value;
    if (!part.isDirect) {
      placed = plan::ReorderOp::create(builder, part.value.getLoc(), placed);
      plan::setOrder(placed, plan::getOrder(part.value));
    }
    plan::setStrides(placed, part.strides);
    values.push_back(placed);
    offsets.push_back(part.offset);
  }
  Value joined =
      plan::JoinOp::create(builder, op.getLoc(), op.getType(), values, offsets);
  plan::setOrder(joined, plan::getOrder(op));
  op.replaceAllUsesWith(joined);
}

namespace {
struct JoinInPlace : suffuse::impl::JoinInPlacePassBase<JoinInPlace> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!TargetAttr::of(module).takesGaps())
      return markAllAnalysesPreserved();
    SmallVector<ConcatOp> outermostFirst;
    module.walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](ConcatOp op) { outermostFirst.push_back(op); });
    DenseSet<Operation *> joined;
    for (ConcatOp op : outermostFirst) {
      if (joined.contains(op))
        continue;
      SmallVector<Part> parts;
      DenseSet<Operation *> nested;
      listParts(op, {op, plan::getStrides(op)}, parts, nested);
      if (!isWorthJoining(op, parts))
        continue;
      join(op, parts);
      joined.insert_range(nested);
    }
    IRRewriter rewriter(&getContext());
    std::ignore = runRegionDCE(rewriter, module->getRegions());
  }
};
} // namespace
