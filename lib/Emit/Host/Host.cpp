//===- Host.cpp - Host functions and their calling convention -------------===//

#include "lib/Emit/Host/Host.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace suffuse;

/// How many of a function's first arguments come in one array.
static constexpr StringLiteral packedAttrName = "plan.packed";

ModuleOp suffuse::getHostModule(ModuleOp module) {
  if (auto known = module.getOps<ModuleOp>(); !known.empty())
    return *known.begin();
  auto host = ModuleOp::create(module.getLoc(), "host");
  SymbolTable(module).insert(host);
  return host;
}

func::FuncOp suffuse::createHostFunction(Operation *source,
                                         ArrayRef<Type> packed,
                                         ArrayRef<Type> others) {
  ModuleOp host = getHostModule(source->getParentOfType<ModuleOp>());
  auto builder = OpBuilder::atBlockEnd(host.getBody());
  SmallVector<Type> types(packed);
  llvm::append_range(types, others);
  auto function = func::FuncOp::create(builder, source->getLoc(),
                                       SymbolTable::getSymbolName(source),
                                       builder.getFunctionType(types, {}));
  function->setAttr(packedAttrName, builder.getI64IntegerAttr(packed.size()));
  function.addEntryBlock();
  return function;
}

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

void suffuse::addEntryPoints(ModuleOp host) {
  for (LLVM::LLVMFuncOp function : host.getOps<LLVM::LLVMFuncOp>())
    if (function->hasAttr(packedAttrName))
      addEntryPoint(function);
}
