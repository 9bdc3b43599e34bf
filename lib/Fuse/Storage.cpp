//===- Storage.cpp - Which values are stored, and how they may lie --------===//

#include "lib/Fuse/Storage.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace suffuse;
using namespace suffuse::graph;

bool suffuse::rearranges(Operation *op) {
  return isa_and_nonnull<ReshapeOp, TransposeOp, plan::ReorderOp>(op);
}

bool suffuse::isStored(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return !isFusible(user) || ((rearranges(user) || isa<ConcatOp>(user)) &&
                                isStored(user->getResult(0)));
  });
}

bool suffuse::endsSweep(Value value) {
  constexpr size_t maxSearched = 64;
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t i = 0; i < std::min(sources.size(), maxSearched); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (!isFusible(op) || op->getBlock() != value.getParentBlock())
      continue;
    if (!isa<ReduceOp>(op))
      sources.insert_range(op->getOperands());
    else if (countOf(op->getOperand(0)) == countOf(value))
      return true;
  }
  return false;
}

/// Whether a widest access can begin at this element.
static bool isAligned(Value value, int64_t offset) {
  constexpr int64_t accessBytes = 16;
  return offset * getElementBytes(elementOf(value)) % accessBytes == 0;
}

/// Whether each row is contiguous, and begins so.
static bool hasAlignedRows(Value value, ArrayRef<int64_t> strides,
                           int64_t offset) {
  for (auto [extent, stride] : llvm::zip(shapeOf(value).drop_back(), strides))
    offset = std::gcd(offset, extent == 1 ? 0 : stride);
  return strides.back() == 1 && isAligned(value, offset);
}

bool suffuse::takesStrides(Operation *op, Value value,
                           ArrayRef<int64_t> strides, int64_t offset) {
  if (!TargetAttr::of(op).takesGaps())
    return false;
  ArrayRef<int64_t> shape = shapeOf(value);
  return TypeSwitch<Operation *, bool>(op)
      .Case<MatmulOp, plan::LinearOp>([&](auto matmul) {
        return rankOf(matmul.getRhs()) == 2 &&
               !llvm::is_contained(op->getOperands().drop_front(), value) &&
               hasAlignedRows(value, strides, offset) &&
               plan::reshapeStrides(shape, strides,
                                    {product(shape.drop_back(2)),
                                     shape.end()[-2], shape.back()});
      })
      .Case<AttentionOp, plan::AttendOp, plan::AttendGradOp>([&](auto) {
        return rankOf(value) == 4 && hasAlignedRows(value, strides, offset);
      })
      .Case([&](ConvOp conv) {
        return value == conv && isAligned(value, offset) &&
               plan::areSameStrides(shape, strides, plan::getStrides(value));
      })
      .Case([&](dist::ExchangeOp exchange) {
        return exchange.getInput() && exchange.getResult() &&
               !exchange.getKeeps();
      })
      .Default(false);
}
