//===- TestKernel.cpp - Compiles and runs one elementwise function --------===//

#include "test/unit/Emit/TestKernel.h"

#include "lib/Emit/Math/Math.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace suffuse {
namespace {

constexpr StringLiteral entryName = "kernel";

struct TestContext : MLIRContext {
  TestContext() : MLIRContext(Threading::DISABLED) {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    loadDialect<arith::ArithDialect, math::MathDialect, LLVM::LLVMDialect>();
    registerBuiltinDialectTranslation(*this);
    registerLLVMDialectTranslation(*this);
  }
};

Type withLanes(Type type, int lanes) {
  return lanes == 1 ? type : VectorType::get(lanes, type);
}

/// Optimises too, since the formulas must survive that.
void lowerToLLVM(ModuleOp module) {
  PassManager passes(module.getContext());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createArithToLLVMConversionPass());
  if (failed(verify(module)) || failed(passes.run(module)))
    llvm::report_fatal_error("the expanded function is invalid");
}

} // namespace

MLIRContext &getTestContext() {
  static TestContext context;
  return context;
}

TestKernel::TestKernel(Type operandType, int operandCount, int lanes, Body body)
    : lanes(lanes) {
  MLIRContext *context = &getTestContext();
  OpBuilder builder(context);
  Location loc = builder.getUnknownLoc();
  module = ModuleOp::create(loc);
  builder.setInsertionPointToStart(module->getBody());

  Type pointer = LLVM::LLVMPointerType::get(context);
  auto function = LLVM::LLVMFuncOp::create(
      builder, loc, entryName,
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context),
                                  {pointer, pointer}));
  builder.setInsertionPointToStart(function.addEntryBlock(builder));

  constexpr unsigned alignment = 1;
  SmallVector<Value> operands;
  for (int i = 0; i < operandCount; ++i) {
    Value slot =
        LLVM::GEPOp::create(builder, loc, pointer, pointer,
                            function.getArgument(1), ArrayRef<LLVM::GEPArg>{i});
    Value address = LLVM::LoadOp::create(builder, loc, pointer, slot);
    operands.push_back(LLVM::LoadOp::create(
        builder, loc, withLanes(operandType, lanes), address, alignment));
  }
  LLVM::StoreOp::create(builder, loc, body(builder, loc, operands),
                        function.getArgument(0), alignment);
  LLVM::ReturnOp::create(builder, loc, ValueRange());

  expandMath(*module);
  lowerToLLVM(*module);
}

TestKernel TestKernel::ofOp(StringRef name, Type operandType, int operandCount,
                            Type resultType, int lanes) {
  auto body = [&](OpBuilder &builder, Location loc, ValueRange operands) {
    OperationState state(loc, name, operands, withLanes(resultType, lanes));
    return builder.create(state)->getResult(0);
  };
  return {operandType, operandCount, lanes, body};
}

TestKernel::Entry TestKernel::getEntry() {
  if (!engine) {
    auto optimize = makeOptimizingTransformer(2, 0, nullptr);
    ExecutionEngineOptions options;
    options.transformer = optimize;
    options.enableGDBNotificationListener = false;
    options.enablePerfNotificationListener = false;
    engine = llvm::cantFail(ExecutionEngine::create(*module, options));
  }
  return reinterpret_cast<Entry>(llvm::cantFail(engine->lookup(entryName)));
}

std::string TestKernel::getAssembly(StringRef tripleName, StringRef cpu) const {
  llvm::Triple triple(tripleName);
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    llvm::report_fatal_error(StringRef(error));
  std::unique_ptr<llvm::TargetMachine> machine(
      target->createTargetMachine(triple, cpu, "", {}, llvm::Reloc::PIC_));

  llvm::LLVMContext context;
  auto translated = translateModuleToLLVMIR(*module, context);
  translated->setTargetTriple(triple);
  translated->setDataLayout(machine->createDataLayout());
  llvm::cantFail(
      makeOptimizingTransformer(2, 0, machine.get())(translated.get()));

  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr,
                               llvm::CodeGenFileType::AssemblyFile);
  passes.run(*translated);
  return std::string(text);
}

} // namespace suffuse
