//===- EmitTables.cpp - Each table as a function that fills one row -------===//

#include "lib/Emit/Host/Host.h"
#include "lib/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace suffuse {
#define GEN_PASS_DEF_EMITTABLESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static void emitTable(plan::TableOp table) {
  Block &body = table.getBody().front();
  auto types = llvm::to_vector(body.getArgumentTypes());
  ArrayRef<Type> inputs = ArrayRef(types).drop_front(2);
  ValueRange columns = body.back().getOperands();
  Type row = MemRefType::get(std::ssize(columns), columns.front().getType());
  func::FuncOp function =
      createHostFunction(table, inputs, {types[0], types[1], row});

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
struct EmitTables : suffuse::impl::EmitTablesPassBase<EmitTables> {
  void runOnOperation() override {
    for (plan::TableOp table : getOperation().getOps<plan::TableOp>())
      emitTable(table);
  }
};
} // namespace
