//===- AssignBuffers.cpp - From ops on tensors to instructions ------------===//
//
// The memory plan has said where each tensor lies. What is left is to name
// those places as buffers, and to copy wherever a value is wanted somewhere
// else.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/TableRows.h"
#include "lib/Passes.h"
#include "lib/Plan/CallBuilder.h"

#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Whether the memory plan has done all that there is to do for `op`.
static bool namesMemory(Operation *op) {
  return isa<arith::ConstantOp, dist::ReadOp, dist::RankValueOp, graph::SeedOp,
             plan::AliasOp, plan::JoinOp>(op);
}

namespace {
/// The constants and tables, which stand outside the functions.
class Globals {
public:
  explicit Globals(ModuleOp module) : symbols(module) {}

  void addConstants(func::FuncOp function) {
    function.walk([&](arith::ConstantOp op) {
      auto value = dyn_cast<ElementsAttr>(op.getValue());
      if (!value || constants.contains(value))
        return;
      OpBuilder builder(function);
      std::string name = fmt::format("constant{}", constants.size());
      constants[value] = FlatSymbolRefAttr::get(symbols.insert(
          plan::ConstantOp::create(builder, op.getLoc(), name, value)));
    });
  }

  FlatSymbolRefAttr addTable(graph::TableOp op) {
    OpBuilder builder(op->getParentOfType<func::FuncOp>());
    auto table = plan::TableOp::create(builder, op.getLoc(),
                                       fmt::format("table{}", tables++),
                                       op.getSteps(), op.getResizable());
    graph::TableRows::of(op).attachTo(table);
    table.getBody().takeBody(op.getBody());
    for (Value argument : table.getBody().getArguments().drop_front(2))
      argument.setType(MemRefType::get(shapeOf(argument), elementOf(argument)));
    IRRewriter rewriter(builder);
    table.walk([&](Operation *inner) {
      rewriter.setInsertionPoint(inner);
      if (isa<tensor::ExtractOp>(inner))
        rewriter.replaceOpWithNewOp<memref::LoadOp>(
            inner, inner->getOperand(0), inner->getOperands().drop_front());
      else if (isa<graph::YieldOp>(inner))
        rewriter.replaceOpWithNewOp<plan::YieldOp>(inner, inner->getOperands());
    });
    return FlatSymbolRefAttr::get(symbols.insert(table));
  }

  /// The twin of a scatter's kernel that copies nothing.
  FlatSymbolRefAttr getInPlace(plan::ScatterOp kernel) {
    FlatSymbolRefAttr &twin = twins[kernel];
    if (!twin) {
      auto copy = cast<plan::ScatterOp>(OpBuilder(kernel).clone(*kernel));
      copy.setInPlace(true);
      twin = FlatSymbolRefAttr::get(symbols.insert(copy));
    }
    return twin;
  }

  SymbolTable symbols;
  DenseMap<Attribute, FlatSymbolRefAttr> constants;

private:
  DenseMap<Operation *, FlatSymbolRefAttr> twins;
  int tables = 0;
};

class InstructionBuilder {
public:
  InstructionBuilder(func::FuncOp function, Globals &globals)
      : globals(globals), memory(function, globals.symbols, globals.constants),
        builder(function.getContext()), loc(function.getLoc()) {}

  LogicalResult rewrite(func::FuncOp function) {
    Block *old = &function.front();
    build(*old, function.getBody());
    replaceAll(nextStates);
    create<func::ReturnOp>();
    old->dropAllDefinedValueUses();
    old->erase();
    function->setAttr(plan::arenaBytesAttrName,
                      builder.getI64IntegerAttr(memory.arenaBytes));
    function->setAttr(plan::preparedBytesAttrName,
                      builder.getDenseI64ArrayAttr(memory.preparedBytes));
    return status;
  }

private:
  template <typename OpTy, typename... Args>
  OpTy create(Args &&...args) {
    return OpTy::create(builder, loc, std::forward<Args>(args)...);
  }

  /// The memory at `address`, laid out as `like` is.
  Value getBuffer(Address address, Value like) {
    return create<plan::BufferOp>(plan::getBufferType(like), address.space,
                                  address.source, address.offset);
  }

  Value getBuffer(Value value) {
    return value ? getBuffer(memory.addresses.at(value), value) : Value();
  }

  SmallVector<Value> getBuffers(ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return getBuffer(value); });
  }

  void copy(Address from, Address to, Value like) {
    if (from == to)
      return;
    Value source = getBuffer(from, like);
    create<plan::CopyOp>(source, getBuffer(to, like));
  }

  void copy(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip(from, to))
      copy(memory.addresses.at(source), memory.addresses.at(target), target);
  }

  /// Copies each value to its address, as if all at once.
  void replaceAll(ArrayRef<std::pair<OpOperand *, Address>> nexts) {
    SmallVector<Address> sources;
    for (OpOperand *next : llvm::make_first_range(nexts)) {
      Address address = memory.addresses.at(next->get());
      sources.push_back(memory.staging.lookup_or(next, address));
      copy(address, sources.back(), next->get());
    }
    for (auto [source, next] : llvm::zip(sources, nexts))
      copy(source, next.second, next.first->get());
  }

  /// Leaves the builder at the end of a new block in `target`.
  void build(Block &block, Region &target) {
    builder.createBlock(&target, target.end());
    for (Operation &op : block) {
      loc = op.getLoc();
      TypeSwitch<Operation *>(&op)
          .Case<plan::DispatchOp, LibraryCallOpInterface, plan::PrepareOp,
                graph::TableOp, graph::FirstRowsOp, graph::LoopOp, graph::IfOp,
                graph::PutRowsOp, graph::CheckOp, graph::PreviewOp,
                dist::ExchangeOp, dist::WriteOp>(
              [&](auto concrete) { build(concrete); })
          .Default([&](Operation *) {
            if (!namesMemory(&op) && !op.hasTrait<OpTrait::IsTerminator>())
              status =
                  op.emitOpError("is in no kernel, and has no library call");
          });
    }
  }

  void endRegion() {
    builder.setInsertionPointAfter(create<plan::YieldOp>()->getParentOp());
  }

  void build(plan::DispatchOp op) {
    SmallVector<Value> buffers;
    for (Value value : llvm::concat<Value>(op.getInputs(), op.getResults()))
      buffers.push_back(getBuffer(value));
    FlatSymbolRefAttr kernel = op.getKernelAttr();
    if (auto scatter = globals.symbols.lookup<plan::ScatterOp>(op.getKernel());
        scatter && memory.addresses.at(op.getInputs().front()) ==
                       memory.addresses.at(op.getResult(0)))
      kernel = globals.getInPlace(scatter);
    create<plan::LaunchOp>(kernel, buffers,
                           builder.getI64IntegerAttr(op.getNumResults()),
                           /*gapped=*/nullptr);
  }

  void build(plan::PrepareOp op) {
    build(op.getBody().front(), create<plan::PrepareOp>(TypeRange()).getBody());
    endRegion();
  }

  void build(LibraryCallOpInterface op) {
    CallBuilder calls(builder, op, memory, globals.symbols);
    op.buildCall(calls);
  }

  void build(graph::TableOp op) {
    tables[op] = globals.addTable(op);
    create<plan::FillTableOp>(tables[op], getBuffers(op.getInputs()));
  }

  void build(graph::FirstRowsOp op) {
    create<plan::FirstRowsOp>(tables[op.getTable()], getBuffer(op));
  }

  void build(graph::PutRowsOp op) {
    copy(op.getWhole(), op.getResult());
    Value piece = getBuffer(op.getPiece());
    create<plan::PutRowsOp>(piece, getBuffer(op), op.getColumn(), op.getRun());
  }

  void build(graph::CheckOp op) {
    Value holds = getBuffer(op.getHolds());
    create<plan::CheckOp>(holds, getBuffers(op.getShown()), op.getMessage());
  }

  void build(graph::PreviewOp op) {
    create<plan::PreviewOp>(getBuffer(op.getValue()));
  }

  void build(graph::LoopOp op) {
    copy(op.getInits(), op.getResults());
    auto loop =
        create<plan::LoopOp>(tables[op.getTable()], getBuffer(op.getRow()));
    build(op.getBody().front(), loop.getBody());
    SmallVector<std::pair<OpOperand *, Address>> nexts;
    for (auto [next, result] :
         llvm::zip(op.getYield()->getOpOperands(), op.getResults()))
      nexts.push_back({&next, memory.addresses.at(result)});
    replaceAll(nexts);
    endRegion();
  }

  void build(graph::IfOp op) {
    auto branch =
        create<plan::IfOp>(getBuffer(op.getPredicate()), op.getSkipsAttr(),
                           op.getColumnAttr(), op.getElseStepsAttr());
    for (auto [from, to] : llvm::zip(op->getRegions(), branch->getRegions())) {
      build(from.front(), to);
      copy(from.front().back().getOperands(), op.getResults());
      endRegion();
    }
  }

  void build(dist::ExchangeOp op) {
    Value source = getBuffer(op.getInput());
    create<plan::StartOp>(op.getRouteAttr(), source, getBuffer(op.getResult()));
    create<plan::WaitOp>(op.getRouteAttr());
  }

  void build(dist::WriteOp op) {
    Address port = {plan::Space::Port, op.getPortAttr()};
    if (globals.symbols.lookup<dist::StateOp>(op.getPort()))
      nextStates.push_back({&op.getValueMutable(), port});
    else
      copy(memory.addresses.at(op.getValue()), port, op.getValue());
  }

  Globals &globals;
  MemoryPlan memory;
  OpBuilder builder;
  Location loc;
  DenseMap<Value, FlatSymbolRefAttr> tables;
  SmallVector<std::pair<OpOperand *, Address>> nextStates;
  LogicalResult status = success();
};

struct AssignBuffers : suffuse::impl::AssignBuffersPassBase<AssignBuffers> {
  void runOnOperation() override {
    Globals globals(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      globals.addConstants(function);
      if (failed(InstructionBuilder(function, globals).rewrite(function)))
        return signalPassFailure();
    }
  }
};
} // namespace
