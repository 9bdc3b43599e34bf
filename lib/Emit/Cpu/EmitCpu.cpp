//===- EmitCpu.cpp - A kernel as vector loops over a range of tasks -------===//
//
// One parallel dimension is cut into chunks of a few thousand elements. A task
// is one chunk at one point of the dimensions before it, and loops over the
// ones after it. The contiguous dimension goes in whole vectors, and then one
// masked vector for what is left, so there is no scalar loop at all.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Attention.h"
#include "lib/Emit/AttentionGrad.h"
#include "lib/Emit/Cpu/CacheHints.h"
#include "lib/Emit/Cpu/CpuFilterGrad.h"
#include "lib/Emit/Cpu/CpuProduct.h"
#include "lib/Emit/Host/Host.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Scatter.h"
#include "lib/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace suffuse {
#define GEN_PASS_DEF_EMITCPUPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static constexpr int64_t pointsOfTask = 16384;

static int64_t chooseLanes(plan::KernelOp kernel, unsigned vectorBits) {
  int64_t extent = kernel.getExtents()[kernel.getContiguousDim()];
  int64_t lanes = vectorBits / 32;
  // Two registers to a sum hide the latency of the addition. Noise needs as
  // many to fill one with its blocks.
  bool draws =
      kernel.walk([](graph::RandomOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  bool isLong = extent >= 8 * lanes;
  if (kernel.getRowwise() || draws
          ? isLong
          : !kernel.getSwept().empty() && extent % (2 * lanes) == 0)
    lanes *= 2;
  return std::min<int64_t>(lanes, llvm::PowerOf2Ceil(extent));
}

namespace {
class LoopEmitter {
public:
  LoopEmitter(plan::KernelOp kernel, func::FuncOp function, int64_t lanes)
      : kernel(kernel), extents(kernel.getExtents()),
        parallel(std::ssize(kernel.getParallel())),
        laneDim(kernel.getContiguousDim()), lanes(lanes),
        b(ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), &function.front())),
        body(b, kernel, function.getArguments().drop_back(2), lanes),
        hints(kernel, lanes) {}

  /// Only whole lines can bypass the cache, and where a buffer starts is not
  /// known before the kernel runs. So one with such stores comes in two forms.
  void emit(Value begin, Value end) {
    auto emitForm = [&](bool streams) {
      body.streamed.clear();
      if (streams)
        body.streamed.insert_range(hints.streamed);
      emitTasks(begin, end);
      // Only a fence orders such stores before what other threads do next.
      if (streams)
        LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst);
      scf::YieldOp::create(b);
    };
    if (hints.streamed.empty())
      emitTasks(begin, end);
    else
      scf::IfOp::create(
          b, areStreamsAligned(),
          [&](OpBuilder &, Location) { emitForm(true); },
          [&](OpBuilder &, Location) { emitForm(false); });
    func::ReturnOp::create(b);
  }

private:
  using Values = SmallVector<Value>;
  /// Emits the inside of a loop, from the values that it carries to their next.
  using Inside = function_ref<Values(ValueRange)>;

  Value areStreamsAligned() {
    Value bits = getIndex(0);
    for (Operation *store : hints.streamed)
      bits = arith::OrIOp::create(
          b, bits,
          memref::ExtractAlignedPointerAsIndexOp::create(
              b, body.values.lookup(plan::getBuffer(store))));
    bits = arith::RemUIOp::create(b, bits, getIndex(cacheLineBytes));
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, bits,
                                 getIndex(0));
  }

  void emitTasks(Value begin, Value end) {
    int64_t cut = parallel - 1, points = product(kernel.getSwept());
    while (cut > 0 && points * extents[cut] <= pointsOfTask)
      points *= extents[cut--];
    int64_t length = llvm::alignTo(llvm::divideCeil(pointsOfTask, points),
                                   cut == laneDim ? lanes : 1);
    int64_t chunks = llvm::divideCeil(extents[cut], length);

    emitFor(begin, end, 1, {}, [&](Value task, ValueRange) {
      auto takeDigit = [&](int64_t base) -> Value {
        Value digit = arith::RemUIOp::create(b, task, getIndex(base));
        task = arith::DivUIOp::create(b, task, getIndex(base));
        return digit;
      };
      Value chunk = takeDigit(chunks);
      for (int64_t dim = cut - 1; dim >= 0; --dim)
        body.point[dim] = takeDigit(extents[dim]);
      Value low = arith::MulIOp::create(b, chunk, getIndex(length));
      Value high = arith::AddIOp::create(b, low, getIndex(length));
      high = arith::MinUIOp::create(b, high, getIndex(extents[cut]));
      return emitLoop(cut, low, high, {}, [&](ValueRange) {
        return emitNest(cut + 1, parallel, {},
                        [&](ValueRange) { return emitBody(); });
      });
    });
    kernel.setTasks(chunks * product(ArrayRef(extents).take_front(cut)));
  }

  Value getIndex(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }

  Values emitFor(Value low, Value high, int64_t step, ValueRange carried,
                 function_ref<Values(Value, ValueRange)> inside) {
    auto emit = [&](OpBuilder &, Location, Value index, ValueRange current) {
      Values next = inside(index, current);
      scf::YieldOp::create(b, next);
    };
    return scf::ForOp::create(b, low, high, getIndex(step), carried, emit)
        .getResults();
  }

  /// Loops over [low, high) of `dim`. Along the contiguous dimension, `low` is
  /// a multiple of the lanes, and so is `high` unless it is the extent.
  Values emitLoop(int64_t dim, Value low, Value high, ValueRange carried,
                  Inside inside) {
    auto atIndex = [&](Value index, ValueRange current) {
      body.point[dim] = index;
      return inside(current);
    };
    int64_t rest = dim == laneDim ? extents[dim] % lanes : 0;
    int64_t step = dim == laneDim ? lanes : 1;
    if (rest == 0)
      return emitFor(low, high, step, carried, atIndex);

    Value tail = getIndex(extents[dim] - rest);
    Values current(carried);
    if (extents[dim] > rest)
      current = emitFor(low, b.createOrFold<arith::MinUIOp>(high, tail), step,
                        current, atIndex);
    // This loop runs once if the range has the tail, and otherwise not at all.
    body.setTail(rest);
    current = emitFor(tail, high, step, current, atIndex);
    body.setTail(0);
    return current;
  }

  /// Loops over all of the dimensions [dim, end).
  Values emitNest(int64_t dim, int64_t end, ValueRange carried, Inside inside) {
    if (dim == end)
      return inside(carried);
    Value low = getIndex(0);
    return emitLoop(dim, low, getIndex(extents[dim]), carried,
                    [&](ValueRange current) {
                      return emitNest(dim + 1, end, current, inside);
                    });
  }

  Values emitBody() {
    for (Operation &op : kernel.getBody().front().without_terminator()) {
      if (auto sweep = dyn_cast<plan::SweepOp>(op))
        emitSweep(sweep);
      else
        body.emit(&op);
    }
    return {};
  }

  void emitSweep(plan::SweepOp sweep) {
    Block &block = sweep.getBody().front();
    Values totals =
        emitNest(parallel, std::ssize(extents), body.getIdentities(sweep),
                 [&](ValueRange current) {
                   for (Operation &op : block.without_terminator())
                     body.emit(&op);
                   for (Operation *load : hints.prefetched.lookup(sweep))
                     body.emitPrefetch(load, parallel - 1, 1);
                   return body.accumulate(sweep, current);
                 });
    for (auto [i, total] : llvm::enumerate(totals))
      body.values.map(sweep.getResult(i),
                      kernel.getRowwise()
                          ? body.combineLanes(sweep.getKind(i), total)
                          : total);
  }

  plan::KernelOp kernel;
  Dims extents;
  int64_t parallel, laneDim, lanes;
  ImplicitLocOpBuilder b;
  LaneEmitter body;
  CacheHints hints;
};

struct EmitCpu : suffuse::impl::EmitCpuPassBase<EmitCpu> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registry.insert<LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    auto target = graph::TargetAttr::of(getOperation());
    if (target.isCuda())
      return markAllAnalysesPreserved();
    unsigned vectorBits = target.getVectorBits();
    Type index = IndexType::get(&getContext());
    auto createFunction = [&](Operation *kernel) {
      return createHostFunction(kernel, getStorageTypes(kernel),
                                {index, index});
    };
    for (plan::KernelOp kernel : getOperation().getOps<plan::KernelOp>()) {
      func::FuncOp function = createFunction(kernel);
      if (auto multiply =
              dyn_cast<plan::MultiplyOp>(kernel.getBody().front().front())) {
        emitCpuProduct(multiply, function.front(), vectorBits);
        continue;
      }
      ValueRange range = function.getArguments().take_back(2);
      LoopEmitter emitter(kernel, function, chooseLanes(kernel, vectorBits));
      emitter.emit(range[0], range[1]);
    }
    for (plan::AttentionOp kernel : getOperation().getOps<plan::AttentionOp>())
      emitCpuAttention(kernel, createFunction(kernel).front(), vectorBits);
    for (auto kernel : getOperation().getOps<plan::AttentionGradOp>())
      emitCpuAttentionGrad(kernel, createFunction(kernel).front(), vectorBits);
    for (auto kernel : getOperation().getOps<plan::FilterGradOp>())
      emitCpuFilterGrad(kernel, createFunction(kernel).front(), vectorBits);
    for (plan::ScatterOp kernel : getOperation().getOps<plan::ScatterOp>())
      emitCpuScatter(kernel, createFunction(kernel).front(), vectorBits);
  }
};
} // namespace
