//===- LowerHost.cpp - Host functions in the LLVM dialect -----------------===//

#include "lib/Emit/CodeGen.h"
#include "lib/Emit/Cpu/Cpu.h"
#include "lib/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace suffuse {
#define GEN_PASS_DEF_LOWERHOSTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The runtime passes buffers in an array. They stay arguments of an inner
/// function, since only there can LLVM be told that they do not alias.
static void addEntryPoint(LLVM::LLVMFuncOp inner) {
  int64_t packed =
      cast<IntegerAttr>(inner->removeAttr(packedAttrName)).getInt();
  ImplicitLocOpBuilder b(inner.getLoc(), inner);
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  SmallVector<Type> types = {pointer};
  llvm::append_range(types, inner.getArgumentTypes().drop_front(packed));
  auto entry = LLVM::LLVMFuncOp::create(
      b, inner.getName(),
      LLVM::LLVMFunctionType::get(inner.getFunctionType().getReturnType(),
                                  types));
  inner.setName((inner.getName() + ".body").str());
  inner.setLinkage(LLVM::Linkage::Internal);
  inner.setAlwaysInline(true);

  b.setInsertionPointToStart(entry.addEntryBlock(b));
  SmallVector<Value> arguments;
  for (int32_t i = 0; i < packed; ++i) {
    inner.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(),
                     b.getUnitAttr());
    Value slot = LLVM::GEPOp::create(b, pointer, pointer, entry.getArgument(0),
                                     ArrayRef<LLVM::GEPArg>(i));
    arguments.push_back(LLVM::LoadOp::create(b, pointer, slot));
  }
  llvm::append_range(arguments, entry.getArguments().drop_front());
  LLVM::CallOp::create(b, inner, arguments);
  LLVM::ReturnOp::create(b, ValueRange());
}

namespace {
struct LowerHost : suffuse::impl::LowerHostPassBase<LowerHost> {
  void runOnOperation() override {
    auto host = getOperation().lookupSymbol<ModuleOp>(hostModuleName);
    if (!host || failed(lowerToLLVM(host)))
      return signalPassFailure();
    for (LLVM::LLVMFuncOp function : host.getOps<LLVM::LLVMFuncOp>())
      if (function->hasAttr(packedAttrName))
        addEntryPoint(function);
  }
};
} // namespace
