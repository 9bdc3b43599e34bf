//===- FuseActivations.cpp - Lets a library's matmul apply GELU -----------===//
//
// That saves a pass over a transformer's largest tensor. The library's tanh is
// less exact than ours, and it leaves out the rounding before GELU. Both are
// allowed in bf16 alone, on a product that nothing else reads.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

#include <numbers>

namespace suffuse {
#define GEN_PASS_DEF_FUSEACTIVATIONSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

/// The other operand, if `value` has one use and is an `OpTy` of something that
/// `isKnown`. Otherwise null, as it is for null.
template <typename OpTy>
static Value takeOff(Value value, function_ref<bool(Value)> isKnown) {
  auto op = value && value.hasOneUse() ? value.getDefiningOp<OpTy>() : OpTy();
  if (!op)
    return {};
  if (isKnown(op.getRhs()))
    return op.getLhs();
  return isKnown(op.getLhs()) ? op.getRhs() : Value();
}

template <typename OpTy>
static Value takeOff(Value value, double number) {
  return takeOff<OpTy>(value, [&](Value operand) {
    APFloat constant(0.0);
    return matchPattern(operand, m_ConstantFloat(&constant)) &&
           constant.convertToDouble() == static_cast<float>(number);
  });
}

/// The x of x / (1 + exp(x (1 + 0.044715 x x) * -sqrt(8 / pi))), if nothing
/// else uses it.
static Value matchGelu(Value result) {
  constexpr unsigned usesOfX = 4;
  auto quotient = result.getDefiningOp<arith::DivFOp>();
  if (!quotient || !result.hasOneUse() || !quotient.getLhs().hasNUses(usesOfX))
    return {};
  Value x = quotient.getLhs();
  auto isX = [&](Value operand) { return operand == x; };
  Value rest = takeOff<arith::AddFOp>(quotient.getRhs(), 1.0);
  if (!rest || !rest.hasOneUse() || !rest.getDefiningOp<math::ExpOp>())
    return {};
  rest = rest.getDefiningOp()->getOperand(0);
  rest = takeOff<arith::MulFOp>(rest, -std::sqrt(8 / std::numbers::pi));
  rest = takeOff<arith::AddFOp>(takeOff<arith::MulFOp>(rest, isX), 1.0);
  rest = takeOff<arith::MulFOp>(takeOff<arith::MulFOp>(rest, isX), 0.044715);
  return rest == x ? x : Value();
}

static Value fuseGelu(GraphBuilder &b, arith::TruncFOp op) {
  Value x = elementOf(op.getIn()).isF32() ? matchGelu(op.getIn()) : Value();
  auto widened = x ? x.getDefiningOp<arith::ExtFOp>() : arith::ExtFOp();
  if (!widened || !elementOf(op).isBF16())
    return {};
  Value sums = widened.getIn();
  Operation *product = sums.getDefiningOp();
  auto linear = dyn_cast_or_null<plan::LinearOp>(product);
  if (!(linear ? !linear.getGelu() : isa_and_nonnull<MatmulOp>(product)) ||
      sums.getType() != op.getType() || !sums.hasOneUse() ||
      product->getBlock() != op->getBlock() ||
      rankOf(product->getOperand(1)) != 2 ||
      plan::getOrder(op) != plan::getOrder(sums))
    return {};
  return plan::LinearOp::create(b.builder, product->getLoc(), op.getType(),
                                product->getOperand(0), product->getOperand(1),
                                linear ? linear.getBias() : Value(),
                                /*gelu=*/true);
}

namespace {
struct FuseActivations
    : suffuse::impl::FuseActivationsPassBase<FuseActivations> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!TargetAttr::of(module).isCuda() ||
        !NumericsAttr::of(module).maySkipRounding())
      return markAllAnalysesPreserved();
    replaceEach<arith::TruncFOp>(module, fuseGelu);
    IRRewriter rewriter(&getContext());
    std::ignore = runRegionDCE(rewriter, module->getRegions());
  }
};
} // namespace
