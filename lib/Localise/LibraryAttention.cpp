//===- LibraryAttention.cpp - What cuDNN's attention takes ----------------===//

#include "lib/Localise/LibraryAttention.h"
#include "dialects/Plan/Plan.h"

#include "mlir/IR/Matchers.h"

using namespace suffuse;
using namespace suffuse::graph;

static constexpr int64_t keyDim = 3, elementsOfAccess = 8;

bool suffuse::isCausal(Value upto) {
  auto iota = upto ? upto.getDefiningOp<IotaOp>() : IotaOp();
  return iota && iota.getStrides().front() == 1;
}

bool suffuse::suitsLibrary(Value key, Value value, Value mask, Value upto,
                           double scale) {
  auto isUsual = [](Value operand) {
    return shapeOf(operand).back() % elementsOfAccess == 0;
  };
  int64_t keys = shapeOf(key)[2];
  return isUsual(key) && isUsual(value) && keys > 1 &&
         (!upto || isCausal(upto)) &&
         (!mask || shapeOf(mask)[keyDim] == keys) && scale > 0;
}

Value suffuse::alignRows(GraphBuilder &b, Value mask) {
  Dims rest(shapeOf(mask));
  rest.back() = llvm::alignTo(rest.back(), elementsOfAccess) - rest.back();
  if (rest.back() == 0)
    return mask;
  Value zeros = b.splat(b.builder.getZeroAttr(elementOf(mask)), rest);
  Value padded = b.concat({mask, zeros}, keyDim);
  padded = b.create<plan::AliasOp>(padded.getType(), padded, 0);
  return b.slice(padded, Dims(rest.size()), shapeOf(mask));
}

bool suffuse::mayBeHuge(Value mask) {
  Operation *op = mask.getDefiningOp();
  if (isa_and_nonnull<BroadcastOp, ReshapeOp, SliceOp, TransposeOp,
                      arith::TruncFOp>(op))
    return mayBeHuge(op->getOperand(0));
  auto isOrdinary = [](Value value) {
    return matchPattern(value, m_AnyZeroFloat()) ||
           matchPattern(value, m_NegInfFloat());
  };
  auto select = dyn_cast_or_null<arith::SelectOp>(op);
  return !select || !isOrdinary(select.getTrueValue()) ||
         !isOrdinary(select.getFalseValue());
}
