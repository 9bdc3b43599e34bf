//===- ThreadCode.cpp - Idioms of code for one GPU thread -----------------===//

#include "lib/Emit/Cuda/ThreadCode.h"
#include "dialects/Graph/Builder.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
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

static Value approximate(ImplicitLocOpBuilder b, math::ExpOp op) {
  Value factor =
      arith::ConstantOp::create(b, b.getF32FloatAttr(std::numbers::log2e));
  return mapElements(b, op.getOperand(), [&](Value x) {
    return call(b, "llvm.nvvm.ex2.approx.ftz",
                arith::MulFOp::create(b, x, factor));
  });
}

static Value approximate(ImplicitLocOpBuilder b, arith::DivFOp op) {
  Value reciprocal = mapElements(b, op.getRhs(), [&](Value x) {
    return call(b, "llvm.nvvm.rcp.approx.ftz.f", x);
  });
  return arith::MulFOp::create(b, op.getLhs(), reciprocal);
}

void suffuse::useApproximations(Operation *function) {
  graph::replaceEach<math::ExpOp, arith::DivFOp>(
      function, [](graph::GraphBuilder &b, auto op) {
        return op.getFastmath() == arith::FastMathFlags::afn
                   ? approximate({b.loc, b.builder}, op)
                   : Value();
      });
}
