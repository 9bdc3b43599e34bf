//===- ThreadCode.cpp - Idioms of code for one GPU thread -----------------===//

#include "lib/Emit/Cuda/ThreadCode.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace suffuse;

Value suffuse::mapElements(ImplicitLocOpBuilder &b, Value value,
                           function_ref<Value(Value)> map) {
  auto type = dyn_cast<VectorType>(value.getType());
  if (!type)
    return map(value);
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane)
    value = vector::InsertOp::create(
        b, map(vector::ExtractOp::create(b, value, lane)), value, lane);
  return value;
}

void suffuse::forbidUnrolling(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto unroll = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, unroll, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}));
}

static Value call(ImplicitLocOpBuilder &b, StringRef intrinsic, Value x) {
  return LLVM::CallIntrinsicOp::create(
             b, x.getType(), b.getStringAttr(intrinsic), ValueRange(x))
      .getResult(0);
}

Value suffuse::approximateExp2(ImplicitLocOpBuilder &b, Value x) {
  return call(b, "llvm.nvvm.ex2.approx.ftz", x);
}

static Value approximate(ImplicitLocOpBuilder b, math::ExpOp op) {
  Value factor =
      arith::ConstantOp::create(b, b.getF32FloatAttr(std::numbers::log2e));
  return mapElements(b, op.getOperand(), [&](Value x) {
    return approximateExp2(b, arith::MulFOp::create(b, x, factor));
  });
}

static Value approximate(ImplicitLocOpBuilder b, arith::DivFOp op) {
  Value reciprocal = mapElements(b, op.getRhs(), [&](Value x) {
    return call(b, "llvm.nvvm.rcp.approx.ftz.f", x);
  });
  return arith::MulFOp::create(b, op.getLhs(), reciprocal);
}

template <typename OpTy>
static void approximateEach(Operation *function) {
  function->walk([](OpTy op) {
    if (op.getFastmath() != arith::FastMathFlags::afn)
      return;
    op.replaceAllUsesWith(approximate({op.getLoc(), op}, op));
    op.erase();
  });
}

void suffuse::useApproximations(Operation *function) {
  approximateEach<math::ExpOp>(function);
  approximateEach<arith::DivFOp>(function);
}
