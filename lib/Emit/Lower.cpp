//===- Lower.cpp - From vector code to the LLVM and NVVM dialects ---------===//

#include "lib/Emit/Host/Host.h"
#include "lib/Emit/Math/Math.h"
#include "lib/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace suffuse {
#define GEN_PASS_DEF_LOWERPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// A memref argument becomes a bare pointer.
static LogicalResult lower(Operation *module) {
  MLIRContext *context = module->getContext();
  expandMath(module, /*roundsToBF16=*/isa<gpu::GPUModuleOp>(module));
  IRRewriter rewriter(context);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, module);

  LowerToLLVMOptions options(context);
  options.useBarePtrCallConv = true;
  LLVMTypeConverter types(context, options);
  RewritePatternSet patterns(context);
  if (isa<gpu::GPUModuleOp>(module)) {
    configureGpuToNVVMTypeConverter(types);
    // These would call libdevice for what LLVM has instructions, so they yield.
    populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
  }
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);

  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp, gpu::GPUModuleOp>();
  target.addLegalDialect<NVVM::NVVMDialect>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();
  SmallVector<UnrealizedConversionCastOp> casts;
  module->walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts);
  return success();
}

namespace {
struct Lower : suffuse::impl::LowerPassBase<Lower> {
  void runOnOperation() override {
    for (Operation &op : *getOperation().getBody())
      if (isa<ModuleOp, gpu::GPUModuleOp>(op) && failed(lower(&op)))
        return signalPassFailure();
    addEntryPoints(getHostModule(getOperation()));
  }
};
} // namespace
