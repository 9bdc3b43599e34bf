//===- ApproximateSigmoids.cpp - Cheaper SiLU and GELU on a GPU -----------===//
//
// An exact exponential and an exact division take some thirty instructions, and
// a GPU has time for about forty while a narrow element comes and goes. Its own
// approximations take four, and a narrow result hardly ever shows their error.
//
// This comes before layouts, so that the mesh has no say in it.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

#include "mlir/IR/Matchers.h"

namespace suffuse {
#define GEN_PASS_DEF_APPROXIMATESIGMOIDSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

template <typename OpTy>
static OpTy findPrivate(Value value) {
  return value.hasOneUse() ? value.getDefiningOp<OpTy>() : OpTy();
}

/// Matches x / (exp(y) + 1).
static void approximate(arith::TruncFOp rounding) {
  auto quotient = findPrivate<arith::DivFOp>(rounding.getIn());
  if (!quotient || !elementOf(quotient).isF32())
    return;
  auto sum = findPrivate<arith::AddFOp>(quotient.getRhs());
  if (!sum || !matchPattern(sum.getRhs(), m_OneFloat()))
    return;
  if (auto power = findPrivate<math::ExpOp>(sum.getLhs())) {
    power.setFastmath(arith::FastMathFlags::afn);
    quotient.setFastmath(arith::FastMathFlags::afn);
  }
}

namespace {
struct ApproximateSigmoids
    : suffuse::impl::ApproximateSigmoidsPassBase<ApproximateSigmoids> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!TargetAttr::of(module).isCuda() ||
        !NumericsAttr::of(module).mayApproximate())
      return markAllAnalysesPreserved();
    module.walk(approximate);
  }
};
} // namespace
