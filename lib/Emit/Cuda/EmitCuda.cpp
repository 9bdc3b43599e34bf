//===- EmitCuda.cpp - A kernel as the program of one GPU thread -----------===//
//
// ThreadMap.h says which points are a thread's. Where they fit in registers the
// sweeps are unrolled and share their loads, so that a norm reads its row once.
// No thread leaves early, since its team may need it for a shuffle or a
// barrier: one that is past the end goes along with its memory accesses turned
// off.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/AttentionGrad.h"
#include "lib/Emit/Cuda/Contraction.h"
#include "lib/Emit/Cuda/Gpu.h"
#include "lib/Emit/Cuda/TeamReduction.h"
#include "lib/Emit/Cuda/ThreadCode.h"
#include "lib/Emit/Cuda/WarpAttention.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Scatter.h"
#include "lib/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

namespace suffuse {
#define GEN_PASS_DEF_EMITCUDAPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The driver takes 4 KB of parameters.
static constexpr size_t maxBuffers = 512;

namespace {
class ThreadEmitter {
public:
  ThreadEmitter(plan::KernelOp kernel, gpu::GPUFuncOp function,
                const ThreadMap &map, ArrayRef<int64_t> alignments)
      : kernel(kernel), map(map), parallel(std::ssize(kernel.getParallel())),
        b(ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), &function.front())),
        buffers(function.getArguments()), alignments(alignments),
        teamReduction(b, function, map) {
    int64_t largest = map.getBlocks() * map.rowsOfBlock * map.lanes;
    counter = b.getIntegerType(llvm::isInt<32>(largest) ? 32 : 64);
  }

  void emit() {
    Value thread = arith::IndexCastOp::create(
        b, counter, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
    Value block = arith::IndexCastOp::create(
        b, counter, gpu::BlockIdOp::create(b, gpu::Dimension::x));
    Value row;
    if (map.isRowwise) {
      member = takeDigit(thread, map.team);
      row = thread;
    } else {
      row = takeDigit(thread, map.rowsOfBlock);
      member = thread;
    }
    row = arith::AddIOp::create(b, multiply(block, map.rowsOfBlock), row);
    body.emplace(b, kernel, buffers, map.lanes, alignments);
    Value isInside = setRow(row);

    int64_t fullRows = map.rows - map.tailPoints;
    if (map.team > 1) {
      if (map.rows % map.rowsOfBlock != 0)
        body->isActive = compare(arith::CmpIPredicate::ult, row, map.rows);
      emitBody();
    } else {
      emitBodyIf(body->both(compare(arith::CmpIPredicate::ult, row, fullRows),
                            isInside));
    }
    if (map.tailPoints != 0) {
      Value extra = arith::SubIOp::create(b, row, getConstant(fullRows));
      body.emplace(b, kernel, buffers, /*lanes=*/1, alignments);
      body->point[0] =
          arith::AddIOp::create(b, extra, getConstant(fullRows * map.lanes));
      emitBodyIf(compare(arith::CmpIPredicate::ult, extra, map.tailPoints));
    }
    gpu::ReturnOp::create(b);
  }

private:
  using Values = SmallVector<Value>;

  Value getConstant(int64_t value) {
    return arith::ConstantIntOp::create(b, counter, value);
  }
  Value multiply(Value value, int64_t factor) {
    return b.createOrFold<arith::MulIOp>(value, getConstant(factor));
  }
  Value compare(arith::CmpIPredicate predicate, Value value, int64_t constant) {
    return arith::CmpIOp::create(b, predicate, value, getConstant(constant));
  }
  Value takeDigit(Value &number, int64_t base) {
    Value digit = b.createOrFold<arith::RemUIOp>(number, getConstant(base));
    number = b.createOrFold<arith::DivUIOp>(number, getConstant(base));
    return digit;
  }

  void setPoint(int64_t dim, Value unit) {
    body->point[dim] =
        multiply(unit, dim == kernel.getContiguousDim() ? map.lanes : 1);
  }

  /// Gives whether that row lies inside the domain, or null if all do.
  Value setRow(Value row) {
    Values units(parallel, getConstant(0));
    Dims ends(parallel);
    for (const ThreadMap::Digit &digit : map.digits) {
      Value value =
          &digit == &map.digits.back() ? row : takeDigit(row, digit.base);
      units[digit.dim] = b.createOrFold<arith::AddIOp>(
          multiply(value, digit.step), units[digit.dim]);
      ends[digit.dim] = digit.base * digit.step;
    }
    Value isInside;
    for (auto [dim, unit] : llvm::enumerate(units)) {
      setPoint(static_cast<int64_t>(dim), unit);
      if (ends[dim] > map.units[dim])
        isInside = body->both(
            isInside, compare(arith::CmpIPredicate::ult, unit, map.units[dim]));
    }
    return isInside;
  }

  void setSweptUnit(Value unit) {
    for (int64_t dim = std::ssize(map.units) - 1; dim >= parallel; --dim)
      setPoint(dim, dim == parallel ? unit : takeDigit(unit, map.units[dim]));
  }

  void emitBodyIf(Value condition) {
    OpBuilder::InsertionGuard restore(b);
    b.setInsertionPoint(
        scf::IfOp::create(b, condition, /*withElseRegion=*/false).thenYield());
    emitBody();
  }

  void emitBody() {
    keptLoads.clear();
    for (Operation &op : kernel.getBody().front().without_terminator()) {
      // The whole team has a row's values, and its first member stores them.
      llvm::SaveAndRestore restore(body->isActive);
      if (isa<plan::StoreOp>(op) && map.team > 1)
        body->isActive = body->both(
            body->isActive, compare(arith::CmpIPredicate::eq, member, 0));
      if (auto sweep = dyn_cast<plan::SweepOp>(op))
        emitSweep(sweep);
      else
        body->emit(&op);
    }
  }

  void emitSweep(plan::SweepOp sweep) {
    Values totals = body->getIdentities(sweep);
    int64_t step = map.unitsOfTurn * map.team;
    int64_t looped = map.keepsRow ? 0 : map.sweptUnits / step * step;
    auto emitTurn = [&](OpBuilder &, Location, Value first, Values current) {
      Value own = arith::AddIOp::create(b, first, member);
      for (int64_t offset = 0; offset < step; offset += map.team) {
        setSweptUnit(b.createOrFold<arith::AddIOp>(own, getConstant(offset)));
        for (Operation &op : sweep.getBody().front().without_terminator())
          body->emit(&op);
        current = body->accumulate(sweep, current);
      }
      scf::YieldOp::create(b, current);
    };
    if (looped > 0) {
      auto loop = scf::ForOp::create(b, getConstant(0), getConstant(looped),
                                     getConstant(step), totals, emitTurn);
      forbidUnrolling(loop);
      totals = loop.getResults();
    }
    for (int64_t first = looped; first < map.sweptUnits; first += map.team)
      totals = emitUnit(sweep, first, totals);
    for (auto [i, total] : llvm::enumerate(totals))
      body->values.map(sweep.getResult(i), finish(sweep.getKind(i), total));
  }

  /// Emits this member's unit among those from `first` on.
  Values emitUnit(plan::SweepOp sweep, int64_t first, ValueRange totals) {
    llvm::SaveAndRestore restore(body->isActive);
    Value unit = b.createOrFold<arith::AddIOp>(member, getConstant(first));
    if (first + map.team > map.sweptUnits)
      body->isActive =
          body->both(body->isActive,
                     compare(arith::CmpIPredicate::ult, unit, map.sweptUnits));
    setSweptUnit(unit);

    for (Operation &op : sweep.getBody().front().without_terminator()) {
      auto load = dyn_cast<plan::LoadOp>(op);
      if (!load || load.getMask() || !map.keepsRow) {
        body->emit(&op);
        continue;
      }
      Value &kept =
          keptLoads[{load.getBuffer(), plan::getPosition(load), first}];
      if (!kept) {
        body->emit(load);
        kept = body->values.lookup(load.getResult());
      }
      body->values.map(load.getResult(), kept);
    }
    return body->accumulate(sweep, totals);
  }

  /// From one member's total to the row's.
  Value finish(graph::Reduction kind, Value total) {
    // Neither shuffles nor memory move single bits. Among 0 and 1, "and" is the
    // minimum and "or" the maximum.
    auto type = cast<VectorType>(total.getType());
    bool isBool = type.getElementType().isInteger(1);
    if (isBool)
      total = arith::ExtUIOp::create(b, type.clone(b.getI32Type()), total);
    if (map.isRowwise)
      total = body->combineLanes(kind, total);
    total = teamReduction.emit(
        total, [&](Value x, Value y) { return body->combine(kind, x, y); });
    if (!isBool)
      return total;
    return arith::TruncIOp::create(
        b, map.isRowwise ? b.getI1Type() : Type(type), total);
  }

  plan::KernelOp kernel;
  const ThreadMap &map;
  int64_t parallel;
  ImplicitLocOpBuilder b;
  ValueRange buffers;
  ArrayRef<int64_t> alignments;
  std::optional<LaneEmitter> body;
  TeamReduction teamReduction;
  /// The type that threads and units are counted in.
  Type counter;
  Value member;
  DenseMap<std::tuple<Value, AffineExpr, int64_t>, Value> keptLoads;
};
} // namespace

/// For each kernel, the bytes that each argument is aligned to in all launches.
static DenseMap<StringAttr, Dims> findAlignments(ModuleOp module) {
  DenseMap<StringAttr, Dims> alignments;
  auto note = [&](FlatSymbolRefAttr kernel, ValueRange buffers) {
    Dims &known = alignments[kernel.getAttr()];
    known.resize(buffers.size(), accessBytes);
    for (auto [bytes, buffer] : llvm::zip(known, buffers))
      bytes = std::gcd<int64_t>(
          bytes, buffer.template getDefiningOp<plan::BufferOp>().getOffset());
  };
  module.walk(
      [&](plan::LaunchOp op) { note(op.getKernelAttr(), op.getBuffers()); });
  module.walk([&](plan::CallOp op) {
    if (op.getFallback())
      note(op.getFallbackAttr(), op.getOperands());
  });
  return alignments;
}

/// Left alone, ptxas would rather spill a little than fit fewer blocks.
static void allowAllRegisters(gpu::GPUFuncOp function) {
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    Builder(function).getI32IntegerAttr(1));
}

/// Such a function needs many pairs of registers, and waits for arithmetic
/// rather than for memory, so more blocks would gain nothing.
static bool hasFunctionInF64(plan::KernelOp kernel) {
  auto find = [](Operation *op) {
    bool isInF64 =
        isa<math::PowFOp>(op) || (isa<math::MathDialect>(op->getDialect()) &&
                                  op->getResult(0).getType().isF64());
    return isInF64 ? WalkResult::interrupt() : WalkResult::advance();
  };
  return kernel.walk(find).wasInterrupted();
}

static void emitBody(plan::KernelOp kernel, gpu::GPUFuncOp function,
                     ArrayRef<int64_t> alignments) {
  ThreadMap map(kernel, alignments);
  kernel.setTasks(map.getBlocks());
  kernel.setThreads(map.getThreads());
  if (map.keepsRow || map.getBlocks() <= multiprocessors ||
      hasFunctionInF64(kernel))
    allowAllRegisters(function);
  ThreadEmitter(kernel, function, map, alignments).emit();
  useApproximations(function);
}

static void emitBody(plan::AttentionOp kernel, gpu::GPUFuncOp function,
                     ArrayRef<int64_t> alignments) {
  allowAllRegisters(function);
  // The tensor cores' kernel neither takes up a ring's state nor leaves one.
  if (isNarrowFloat(kernel.getOutput().getElementType()) && !kernel.getState())
    emitTensorCoreAttention(kernel, function.front(), alignments);
  else
    emitScalarAttention(kernel, function.front(), alignments);
}

static void emitBody(plan::AttentionGradOp kernel, gpu::GPUFuncOp function,
                     ArrayRef<int64_t>) {
  allowAllRegisters(function);
  emitCudaAttentionGrad(kernel, function.front());
}

static void emitBody(plan::ContractionOp kernel, gpu::GPUFuncOp function,
                     ArrayRef<int64_t> alignments) {
  allowAllRegisters(function);
  emitCudaContraction(kernel, function.front(), alignments);
}

static void emitBody(plan::ScatterOp kernel, gpu::GPUFuncOp function,
                     ArrayRef<int64_t>) {
  emitCudaScatter(kernel, function.front());
}

template <typename OpTy>
static LogicalResult emitKernel(Operation *device, OpTy kernel,
                                Dims alignments) {
  SmallVector<Type> types = getStorageTypes(kernel);
  alignments.resize(types.size(), accessBytes);
  auto builder = OpBuilder::atBlockEnd(&device->getRegion(0).front());
  auto function =
      gpu::GPUFuncOp::create(builder, kernel.getLoc(), kernel.getSymName(),
                             builder.getFunctionType(types, {}));
  for (auto [i, bytes] : llvm::enumerate(alignments)) {
    function.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(),
                        builder.getUnitAttr());
    // LLVM may widen a load up to the next multiple of the alignment, so the
    // buffer has to end on one.
    auto buffer = cast<MemRefType>(types[i]);
    int64_t size =
        buffer.getNumElements() * getElementBytes(buffer.getElementType());
    function.setArgAttr(i, LLVM::LLVMDialect::getAlignAttrName(),
                        builder.getI64IntegerAttr(std::gcd(bytes, size)));
  }
  emitBody(kernel, function, alignments);
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  function.setKnownBlockSizeAttr(builder.getDenseI32ArrayAttr(
      {static_cast<int32_t>(*kernel.getThreads()), 1, 1}));

  if (types.size() > maxBuffers || !llvm::isInt<32>(*kernel.getTasks()))
    return kernel.emitError("a CUDA kernel takes at most 512 tensors and 2^31 "
                            "blocks, but this needs ")
           << types.size() << " and " << *kernel.getTasks();
  return success();
}

namespace {
struct EmitCuda : suffuse::impl::EmitCudaPassBase<EmitCuda> {
  void runOnOperation() override {
    if (!graph::TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    DenseMap<StringAttr, Dims> alignments = findAlignments(getOperation());
    Operation *device = getDeviceModule(getOperation());
    for (Operation &op : *getOperation().getBody())
      TypeSwitch<Operation *>(&op)
          .Case<plan::KernelOp, plan::AttentionOp, plan::AttentionGradOp,
                plan::ContractionOp, plan::ScatterOp>([&](auto kernel) {
            if (failed(emitKernel(device, kernel,
                                  alignments.lookup(kernel.getSymNameAttr()))))
              signalPassFailure();
          });
  }
};
} // namespace

Operation *suffuse::getDeviceModule(ModuleOp module) {
  if (auto known = module.getOps<gpu::GPUModuleOp>(); !known.empty())
    return *known.begin();
  OpBuilder builder(module.getContext());
  auto device = gpu::GPUModuleOp::create(builder, module.getLoc(), "device");
  SymbolTable(module).insert(device);
  return device;
}
