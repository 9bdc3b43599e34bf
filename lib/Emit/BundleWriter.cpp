//===- BundleWriter.cpp - A planned module as a bundle --------------------===//
//
// Nothing is decided here: each declaration and each instruction becomes one
// record, and symbols become indices.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Transfer.h"
#include "dialects/Graph/TableRows.h"
#include "lib/Bundle/LibraryCalls.h"
#include "lib/Emit/Backend.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>

using namespace suffuse;

static fb::DType getDType(Type type) {
  Type element = cast<ShapedType>(type).getElementType();
  if (isa<FloatType>(element))
    return TypeSwitch<Type, fb::DType>(element)
        .Case([](BFloat16Type) { return fb::DType::BF16; })
        .Case([](Float16Type) { return fb::DType::F16; })
        .Case([](Float64Type) { return fb::DType::F64; })
        .Case([](Float8E4M3FNType) { return fb::DType::F8_E4M3; })
        .Case([](Float8E5M2Type) { return fb::DType::F8_E5M2; })
        .Default(fb::DType::F32);
  if (element.isInteger(1))
    return fb::DType::Bool;
  if (element.isInteger(8))
    return fb::DType::I8;
  return element.isInteger(32) ? fb::DType::I32 : fb::DType::I64;
}

/// The line that the op was written on, rather than that of a call to it. A
/// bundle is shared, so it does not name the folders of this machine.
static std::string describe(Location loc) {
  auto line = loc->findInstanceOf<FileLineColLoc>();
  if (!line)
    return "an unknown place";
  StringRef file = line.getFilename();
  if (llvm::sys::path::is_absolute(file))
    file = llvm::sys::path::filename(file);
  return fmt::format("{}:{}:{}", file.str(), line.getLine(), line.getColumn());
}

static std::string findModule(Location loc) {
  auto named = loc->findInstanceOf<NameLoc>();
  return named ? named.getName().str() : "";
}

template <typename T>
static T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

namespace {
class BundleWriter {
public:
  /// The forward pass lists the weights of both, so that one list serves.
  BundleWriter(ModuleOp module, bool isBackward)
      : symbols(module), mesh(dist::MeshInfo::of(module)) {
    bundle.mesh = toSchema(mesh);
    bundle.ranks.resize(mesh.getRankCount());
    for (Operation &op : *module.getBody()) {
      if (grad::isBackward(&op) != isBackward &&
          (isa<dist::InputOp, dist::OutputOp, dist::RouteOp>(op) ||
           (isBackward && isa<dist::WeightOp>(op))))
        continue;
      TypeSwitch<Operation *>(&op)
          .Case([&](dist::InputOp port) { declarePort(port, bundle.inputs); })
          .Case([&](dist::OutputOp port) { declarePort(port, bundle.outputs); })
          .Case([&](dist::WeightOp port) { declarePort(port, bundle.weights); })
          .Case([&](dist::SavedOp port) { declarePort(port, bundle.saved); })
          .Case([&](dist::StateOp port) { declarePort(port, bundle.state); })
          .Case<dist::RouteOp, plan::ConstantOp, plan::KernelOpInterface,
                plan::TableOp>([&](auto concrete) { declare(concrete); });
    }
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (grad::isBackward(function) == isBackward)
        writeProgram(function);
  }

  fb::BundleT bundle;

private:
  /// Appends the record of `op`, and remembers its index.
  template <typename T>
  T &add(Operation *op, std::vector<std::unique_ptr<T>> &list) {
    indices[SymbolTable::getSymbolName(op)] = std::ssize(list);
    return append(list);
  }

  int64_t indexOf(FlatSymbolRefAttr symbol) {
    return indices.at(symbol.getAttr());
  }

  template <typename OpTy>
  void declarePort(OpTy op, std::vector<std::unique_ptr<fb::PortT>> &list) {
    fb::PortT &port = add(op, list);
    port.name = op.getPortName();
    port.dtype = getDType(op.getType());
    port.sharding = toSchema(mesh.resolve(op.getType()));
  }

  void declare(dist::RouteOp op) {
    const dist::Layout &from = mesh.resolve(op.getFrom());
    const dist::Layout &to = mesh.resolve(op.getTo());
    fb::ExchangeT &exchange = add(op, bundle.exchanges);
    exchange.kind = *findExchangeKind(stringifyEnum(op.getKind()));
    exchange.dtype = getDType(op.getFrom());
    exchange.from = toSchema(from);
    exchange.to = toSchema(to);
    llvm::append_range(exchange.wire_order, llvm::seq(std::ssize(from.shape)));
    exchange.axes = dist::getTravelledAxes(mesh, from, to);
    exchange.location = describe(op.getLoc());
    exchange.module_path = findModule(op.getLoc());
    exchange.reason = op.getReason();
  }

  void declare(plan::ConstantOp op) {
    auto value = cast<DenseElementsAttr>(op.getValue());
    std::vector<uint8_t> &bytes = add(op, bundle.constants).bytes;
    // MLIR packs bools into bits.
    if (value.getElementType().isInteger(1))
      llvm::append_range(bytes, value.getValues<bool>());
    else
      llvm::append_range(bytes, value.getRawData());
  }

  void declare(plan::KernelOpInterface op) {
    fb::KernelT &kernel = add(op, bundle.kernels);
    kernel.symbol = SymbolTable::getSymbolName(op).str();
    kernel.tasks = *op.getTasks();
    kernel.threads = op.getThreads().value_or(0);
    kernel.flops = op.countFlops();
    kernel.results = op.countWritten();
    kernel.bytes = op.countBytes();
    if (auto attention = dyn_cast<plan::AttentionOp>(*op)) {
      kernel.product = fb::CallKind::Attention;
      kernel.dtype = getDType(attention.getQuery());
      kernel.shared_bytes = attention.getSharedBytes();
    }
    if (auto attention = dyn_cast<plan::AttentionGradOp>(*op)) {
      kernel.product = fb::CallKind::AttentionGrad;
      kernel.dtype = getDType(attention.getBuffer(0));
    }
    if (auto contraction = dyn_cast<plan::ContractionOp>(*op)) {
      kernel.product =
          contraction.isMatmul() ? fb::CallKind::Matmul : fb::CallKind::Conv;
      kernel.dtype = getDType(contraction.getBuffer(0));
      kernel.shared_bytes = contraction.getSharedBytes();
    }
    if (auto filter = dyn_cast<plan::FilterGradOp>(*op))
      kernel.product = filter.getMatmul() ? fb::CallKind::Matmul
                                          : fb::CallKind::ConvFilterGrad;
    op.walk([&](plan::MultiplyOp multiply) {
      kernel.product =
          multiply.getMatmul() ? fb::CallKind::Matmul : fb::CallKind::Conv;
      if (std::optional<Type> narrow = multiply.getFactorType())
        kernel.dtype = getDType(MemRefType::get({}, *narrow));
    });
  }

  void declare(plan::TableOp op) {
    fb::StepTableT &table = add(op, bundle.tables);
    table.symbol = op.getSymName();
    table.columns = op.getBody().front().back().getNumOperands();
    table.steps = op.getSteps();
    table.resizable = op.getResizable();
    graph::TableRows rows = graph::TableRows::of(op);
    table.rows_per_step = rows.perStep;
    table.extra_rows = rows.extra;
  }

  void writeProgram(func::FuncOp function) {
    auto ranks =
        function->getAttrOfType<DenseI64ArrayAttr>(dist::ranksAttrName);
    auto values = function->getAttrOfType<ArrayAttr>(dist::rankValuesAttrName);
    for (auto [rank, data] : llvm::zip(ranks.asArrayRef(), values)) {
      bundle.ranks[rank] = std::make_unique<fb::RankT>();
      bundle.ranks[rank]->program = std::ssize(bundle.programs);
      bundle.ranks[rank]->data = cast<DenseI64ArrayAttr>(data).asArrayRef();
    }
    fb::ProgramT &program = append(bundle.programs);
    program.arena_bytes =
        function->getAttrOfType<IntegerAttr>(plan::arenaBytesAttrName).getInt();
    program.prepared_bytes =
        function->getAttrOfType<DenseI64ArrayAttr>(plan::preparedBytesAttrName)
            .asArrayRef();
    if (auto gapped = function->getAttrOfType<ArrayAttr>(plan::gappedAttrName))
      for (auto port : gapped.getAsRange<FlatSymbolRefAttr>())
        (symbols.lookup<dist::InputOp>(port.getAttr()) ? program.gapped_inputs
                                                       : program.gapped_outputs)
            .push_back(indexOf(port));
    preparedStarts = {0};
    for (int64_t bytes : program.prepared_bytes)
      preparedStarts.push_back(preparedStarts.back() +
                               llvm::alignTo(bytes, plan::bufferAlignment));
    for (plan::PrepareOp prepare : function.getOps<plan::PrepareOp>())
      program.prepare = write(prepare.getBody());
    program.call = write(function.getBody());
  }

  /// An instruction that cannot be written fails the build.
  template <typename OpTy>
  void writeIfOfType(Operation &op, InstructionList &list) {
    if constexpr (OpTy::template hasTrait<plan::Instruction>()) {
      if (auto concrete = dyn_cast<OpTy>(op)) {
        fb::InstructionT &instruction = append(list);
        instruction.action.Set(write(concrete));
        instruction.location = describe(op.getLoc());
      }
    }
  }

  template <typename... Ops>
  InstructionList writeEach(Region &region) {
    InstructionList list;
    for (Operation &op : region.front())
      (writeIfOfType<Ops>(op, list), ...);
    return list;
  }

  InstructionList write(Region &region) {
    return writeEach<
#define GET_OP_LIST
#include "dialects/Plan/PlanOps.cpp.inc"
        >(region);
  }

  fb::Space getSpace(plan::BufferOp op) {
    switch (op.getSpace()) {
    case plan::Space::Arena:
      return fb::Space::Arena;
    case plan::Space::Constant:
      return fb::Space::Constant;
    case plan::Space::RankValues:
      return fb::Space::RankData;
    case plan::Space::Seed:
      return fb::Space::Seed;
    case plan::Space::Prepared:
      return fb::Space::Prepared;
    case plan::Space::Port:
      break;
    }
    Operation *port = symbols.lookup(*op.getSource());
    if (isa<dist::WeightOp>(port))
      return fb::Space::Weight;
    if (isa<dist::SavedOp>(port))
      return fb::Space::Saved;
    if (isa<dist::StateOp>(port))
      return fb::Space::State;
    return isa<dist::InputOp>(port) ? fb::Space::Input : fb::Space::Output;
  }

  std::unique_ptr<fb::BufferT> write(Value value) {
    if (!value)
      return nullptr;
    auto op = value.getDefiningOp<plan::BufferOp>();
    auto buffer = std::make_unique<fb::BufferT>();
    buffer->space = getSpace(op);
    buffer->index = op.getSource() ? indexOf(op.getSourceAttr()) : 0;
    buffer->offset = op.getOffset();
    if (buffer->space == fb::Space::Prepared) {
      auto *start =
          llvm::upper_bound(llvm::drop_end(preparedStarts), buffer->offset) - 1;
      buffer->index = start - preparedStarts.begin();
      buffer->offset -= *start;
    }
    buffer->dtype = getDType(op.getType());
    buffer->shape = op.getType().getShape();
    llvm::append_range(buffer->strides,
                       op.getType().getStridesAndOffset().first);
    return buffer;
  }

  std::vector<std::unique_ptr<fb::BufferT>> writeAll(ValueRange values) {
    auto all = llvm::map_range(values, [&](Value x) { return write(x); });
    return {all.begin(), all.end()};
  }

  fb::LaunchT write(plan::LaunchOp op) {
    fb::LaunchT launch;
    launch.kernel = indexOf(op.getKernelAttr());
    launch.buffers = writeAll(op.getBuffers());
    if (op.getGapped())
      launch.gapped_kernel = indexOf(op.getGappedAttr());
    return launch;
  }

  fb::LibraryCallT write(plan::CallOp op) {
    fb::LibraryCallT call;
    call.kind = *findCallKind(op.getKind());
    call.inputs = writeAll(op.getInputs());
    call.outputs = writeAll(op.getOutputs());
    call.prepared = op.getPrepared();
    if (op.getFallback())
      call.fallback = indexOf(op.getFallbackAttr());
    if (DictionaryAttr parameters = op.getParametersAttr())
      for (NamedAttribute each : parameters)
        addParameter(call, each.getName().str(),
                     cast<DenseI64ArrayAttr>(each.getValue()).asArrayRef());
    return call;
  }

  fb::CopyT write(plan::CopyOp op) {
    fb::CopyT copy;
    copy.source = write(op.getSource());
    copy.target = write(op.getTarget());
    return copy;
  }

  fb::StartT write(plan::StartOp op) {
    fb::StartT start;
    start.exchange = indexOf(op.getRouteAttr());
    start.source = write(op.getSource());
    start.target = write(op.getTarget());
    // Classes nearly always agree on an order, and any one of them is right.
    if (start.source)
      llvm::stable_sort(bundle.exchanges[start.exchange]->wire_order,
                        [&](int64_t a, int64_t b) {
                          return start.source->strides[a] >
                                 start.source->strides[b];
                        });
    return start;
  }

  fb::WaitT write(plan::WaitOp op) {
    return {.exchange = indexOf(op.getRouteAttr())};
  }

  fb::FillTableT write(plan::FillTableOp op) {
    fb::FillTableT fill;
    fill.table_index = indexOf(op.getTableAttr());
    fill.inputs = writeAll(op.getInputs());
    return fill;
  }

  fb::FirstRowsT write(plan::FirstRowsOp op) {
    fb::FirstRowsT first;
    first.table_index = indexOf(op.getTableAttr());
    first.rows = write(op.getRows());
    return first;
  }

  fb::PutRowsT write(plan::PutRowsOp op) {
    fb::PutRowsT put;
    put.piece = write(op.getPiece());
    put.whole = write(op.getWhole());
    put.column = op.getColumn();
    put.run = op.getRun();
    return put;
  }

  fb::CheckT write(plan::CheckOp op) {
    fb::CheckT check;
    check.holds = write(op.getHolds());
    check.shown = writeAll(op.getShown());
    check.message = op.getMessage();
    return check;
  }

  fb::PreviewT write(plan::PreviewOp op) {
    fb::PreviewT preview;
    preview.value = write(op.getValue());
    return preview;
  }

  fb::LoopT write(plan::LoopOp op) {
    fb::LoopT loop;
    loop.table_index = indexOf(op.getTableAttr());
    loop.row = write(op.getRow());
    loop.body = write(op.getBody());
    return loop;
  }

  fb::IfT write(plan::IfOp op) {
    fb::IfT branch;
    branch.predicate = write(op.getPredicate());
    branch.skips = op.getSkips();
    branch.column = op.getColumn().value_or(0);
    branch.then_body = write(op.getThenBody());
    branch.else_body = write(op.getElseBody());
    branch.else_steps = op.getElseSteps().value_or(0);
    return branch;
  }

  SymbolTable symbols;
  /// Of the program being written, and then the end of the last.
  SmallVector<int64_t> preparedStarts;
  dist::MeshInfo mesh;
  DenseMap<StringAttr, int64_t> indices;
};
} // namespace

fb::BundleT suffuse::writeBundle(ModuleOp module) {
  fb::BundleT bundle =
      std::move(BundleWriter(module, /*isBackward=*/false).bundle);
  if (llvm::any_of(module.getOps<func::FuncOp>(), grad::isBackward))
    bundle.backward = std::make_unique<fb::BundleT>(
        std::move(BundleWriter(module, /*isBackward=*/true).bundle));
  return bundle;
}
