//===- Expand.cpp - Replaces math ops with their formulas -----------------===//

#include "lib/Emit/Math/Functions.h"
#include "lib/Emit/Math/Math.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace suffuse {
namespace {

using formula::Expr;

struct Function {
  StringLiteral opName;
  Expr (*build)(ArrayRef<Expr> operands);
};

template <typename Op, Expr (*Build)(const Expr &)>
constexpr Function unary{Op::getOperationName(),
                         [](ArrayRef<Expr> x) { return Build(x[0]); }};

template <typename Op, Expr (*Build)(const Expr &, const Expr &)>
constexpr Function binary{Op::getOperationName(),
                          [](ArrayRef<Expr> x) { return Build(x[0], x[1]); }};

constexpr Function functions[] = {
    unary<math::CosOp, formula::cos>,     unary<math::ErfOp, formula::erf>,
    unary<math::ExpOp, formula::exp>,     unary<math::Exp2Op, formula::exp2>,
    unary<math::ExpM1Op, formula::expm1>, unary<math::LogOp, formula::log>,
    unary<math::Log10Op, formula::log10>, unary<math::Log1pOp, formula::log1p>,
    unary<math::Log2Op, formula::log2>,   binary<math::PowFOp, formula::pow>,
    unary<math::RsqrtOp, formula::rsqrt>, unary<math::SinOp, formula::sin>,
    unary<math::TanOp, formula::tan>,     unary<math::TanhOp, formula::tanh>,
};

const Function *findFunction(OperationName name) {
  for (const Function &function : functions)
    if (function.opName == name.getStringRef())
      return &function;
  return nullptr;
}

bool isKernelFloat(Type type) {
  return isa<BFloat16Type, Float16Type, Float32Type, Float64Type>(type);
}

bool lacksInstruction(Operation *conversion) {
  Type source = getElementTypeOrSelf(conversion->getOperand(0));
  Type target = getElementTypeOrSelf(conversion->getResult(0));
  if (source.isInteger())
    return target.isBF16() && source.getIntOrFloatBitWidth() <= 64;
  if (source.isFloat(8) || target.isFloat(8))
    return true;
  return isKernelFloat(source) && isKernelFloat(target) &&
         (source.isBF16() || target.isBF16() ||
          (source.isF64() && target.isF16()));
}

/// Whether `op` converts to a float, rounding to nearest even if at all.
bool isConversion(Operation *op) {
  constexpr auto nearest = arith::RoundingMode::to_nearest_even;
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return truncation.getRoundingmode().value_or(nearest) == nearest;
  return isa<arith::ExtFOp, arith::SIToFPOp, arith::UIToFPOp>(op);
}

Expr buildReplacement(OpBuilder &builder, Operation *op) {
  Type resultType = getElementTypeOrSelf(op->getResult(0));
  if (isConversion(op)) {
    Expr source(builder, op->getLoc(), op->getOperand(0));
    if (source.getElementType().isInteger())
      return convertIntegerToBF16(source, isa<arith::SIToFPOp>(op));
    return convertFloat(source, resultType);
  }

  Type computeType = resultType.isF64() ? resultType : builder.getF32Type();
  SmallVector<Expr, 2> operands;
  for (Value operand : op->getOperands())
    operands.push_back(
        convertFloat(Expr(builder, op->getLoc(), operand), computeType));
  return convertFloat(findFunction(op->getName())->build(operands), resultType);
}

} // namespace

bool isExpandable(OperationName name) { return findFunction(name); }

bool needsExpansion(Operation *op) {
  if (op->getNumResults() != 1 || isa<TensorType>(op->getResult(0).getType()))
    return false;
  if (isConversion(op))
    return lacksInstruction(op);
  return isExpandable(op->getName()) &&
         isKernelFloat(getElementTypeOrSelf(op->getResult(0)));
}

void expandMath(Operation *root, bool roundsToBF16) {
  root->walk([&](Operation *op) {
    if (!needsExpansion(op) ||
        (roundsToBF16 && isa<arith::TruncFOp>(op) &&
         getElementTypeOrSelf(op->getOperand(0)).isF32() &&
         getElementTypeOrSelf(op->getResult(0)).isBF16()))
      return;
    OpBuilder builder(op);
    op->getResult(0).replaceAllUsesWith(
        buildReplacement(builder, op).getValue());
    op->erase();
  });
}

} // namespace suffuse
