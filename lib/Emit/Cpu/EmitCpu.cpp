//===- EmitCpu.cpp - Kernels and tables as functions of the host ----------===//

#include "lib/Emit/Cpu/Cpu.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Math/Math.h"
#include "lib/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace suffuse {
#define GEN_PASS_DEF_EMITCPUPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// A function that takes `packed` buffers and then `others`.
static func::FuncOp createFunction(ModuleOp host, Operation *source,
                                   ArrayRef<Type> packed,
                                   ArrayRef<Type> others) {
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

static void emitKernel(ModuleOp host, plan::KernelOp kernel,
                       unsigned vectorBits) {
  Builder builder(host);
  auto buffers = llvm::map_to_vector(
      kernel.getBody().getArgumentTypes(),
      [](Type type) -> Type { return getStorageType(type); });
  Type index = builder.getIndexType();
  func::FuncOp function = createFunction(host, kernel, buffers, {index, index});
  kernel->setAttr(tasksAttrName, builder.getI64IntegerAttr(emitKernelLoops(
                                     kernel, function, vectorBits)));
}

static void emitTable(ModuleOp host, plan::TableOp table) {
  Block &body = table.getBody().front();
  auto types = llvm::to_vector(body.getArgumentTypes());
  ArrayRef<Type> inputs = ArrayRef(types).drop_front(2);
  ValueRange columns = body.back().getOperands();
  Type row = MemRefType::get(std::ssize(columns), columns.front().getType());
  func::FuncOp function =
      createFunction(host, table, inputs, {types[0], types[1], row});

  ValueRange arguments = function.getArguments();
  IRMapping values;
  values.map(body.getArguments().take_front(2),
             arguments.slice(inputs.size(), 2));
  values.map(body.getArguments().drop_front(2), arguments);
  auto b = ImplicitLocOpBuilder::atBlockEnd(table.getLoc(), &function.front());
  for (Operation &op : body.without_terminator())
    b.clone(op, values);
  for (auto [index, column] : llvm::enumerate(columns))
    memref::StoreOp::create(b, values.lookup(column), arguments.back(),
                            Value(arith::ConstantIndexOp::create(b, index)));
  func::ReturnOp::create(b);
}

namespace {
struct EmitCpu : suffuse::impl::EmitCpuPassBase<EmitCpu> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto host = ModuleOp::create(builder, module.getLoc(), hostModuleName);
    for (plan::KernelOp kernel : module.getOps<plan::KernelOp>())
      emitKernel(host, kernel, vectorBits);
    for (plan::TableOp table : module.getOps<plan::TableOp>())
      emitTable(host, table);
    expandMath(host);
  }
};
} // namespace
