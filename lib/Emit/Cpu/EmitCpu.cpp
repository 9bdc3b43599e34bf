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
#include "lib/Emit/Cpu/KeptValues.h"
#include "lib/Emit/Host/Host.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Scatter.h"
#include "lib/Passes.h"
#include "lib/Support/Limits.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace suffuse {
#define GEN_PASS_DEF_EMITCPUPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static constexpr int64_t pointsOfTask = 16384, termsOfTrip = 4;

/// Two registers to a sum hide the latency of the addition.
static int64_t countLanesOfRow(int64_t extent, unsigned vectorBits) {
  int64_t lanes = vectorBits / 32;
  return std::min<int64_t>(extent >= 8 * lanes ? 2 * lanes : lanes,
                           llvm::PowerOf2Ceil(extent));
}

static int64_t chooseLanes(plan::KernelOp kernel, unsigned vectorBits) {
  int64_t extent = kernel.getExtents()[kernel.getContiguousDim()];
  // Noise needs two registers to fill one with its blocks.
  bool draws =
      kernel.walk([](graph::RandomOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  int64_t lanes = vectorBits / 32;
  // Its rounds wait for each other, so several such registers take turns.
  if (draws && extent >= 32 * lanes &&
      llvm::none_of(kernel.getOps<plan::SweepOp>(),
                    std::mem_fn(&plan::SweepOp::hasFixedOrder)))
    return std::min<int64_t>(8 * lanes, 64);
  if (kernel.getRowwise() || draws)
    return countLanesOfRow(extent, vectorBits);
  if (!kernel.getSwept().empty() && extent % (2 * lanes) == 0)
    lanes *= 2;
  return std::min<int64_t>(lanes, llvm::PowerOf2Ceil(extent));
}

namespace {
class LoopEmitter {
public:
  LoopEmitter(plan::KernelOp kernel, func::FuncOp function, unsigned vectorBits)
      : kernel(kernel), entry(function.front()), extents(kernel.getExtents()),
        parallel(std::ssize(kernel.getParallel())),
        laneDim(kernel.getContiguousDim()), vectorBits(vectorBits),
        lanes(chooseLanes(kernel, vectorBits)),
        b(ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), &function.front())),
        body(b, kernel, function.getArguments().drop_back(2), lanes),
        hints(kernel, lanes) {
    allocateKeptRows();
  }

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

  /// The vectors of a row, along each swept dimension.
  Dims countVectors() {
    Dims vectors(kernel.getSwept());
    if (kernel.getRowwise())
      vectors.back() = countParts(vectors.back(), lanes);
    return vectors;
  }

  void allocateKeptRows() {
    int64_t elements = product(countVectors()) * lanes, bytes = 0;
    for (auto [op, original] : findRepeatedWork(kernel)) {
      Type type = op->getResult(0).getType();
      if (!keptRows.contains(original)) {
        bytes += elements * getElementBytes(type);
        if (!isa<Float32Type, Float64Type>(type) ||
            bytes > kernelStackBytes / 4)
          continue;
        keptRows[original] =
            memref::AllocaOp::create(b, MemRefType::get(elements, type),
                                     b.getI64IntegerAttr(cacheLineBytes));
      }
      reloaded[op] = original;
    }
  }

  Value getPlaceInRow() {
    Value place = getIndex(0);
    for (auto [i, count] : llvm::enumerate(countVectors())) {
      int64_t dim = parallel + i;
      Value own = arith::MulIOp::create(b, body.point[dim],
                                        getIndex(dim == laneDim ? 1 : lanes));
      place = arith::AddIOp::create(
          b, arith::MulIOp::create(b, place, getIndex(count)), own);
    }
    return place;
  }

  /// A value that is the same in all lanes is not worth keeping.
  void emitInSweep(Operation *op) {
    if (Operation *original = reloaded.lookup(op)) {
      Type type = body.values.lookup(original->getResult(0)).getType();
      if (auto vector = dyn_cast<VectorType>(type))
        return body.values.map(op->getResult(0),
                               vector::LoadOp::create(b, vector,
                                                      keptRows[original],
                                                      getPlaceInRow())
                                   .getResult());
    }
    body.emit(op);
    if (Value row = keptRows.lookup(op))
      if (Value value = body.values.lookup(op->getResult(0));
          isa<VectorType>(value.getType()))
        vector::StoreOp::create(b, value, row, getPlaceInRow());
  }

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

  Values addTerms(plan::SweepOp sweep, ValueRange totals) {
    for (Operation &op : sweep.getBody().front().without_terminator())
      emitInSweep(&op);
    for (Operation *load : hints.prefetched.lookup(sweep))
      body.emitPrefetch(load, parallel - 1, 1);
    return body.accumulate(sweep, totals);
  }

  /// Sums across memory in the order of a rowwise kernel, so that it does not
  /// matter how a tensor lies. What would be a lane is a slot on the stack.
  Values sumAsRowwise(plan::SweepOp sweep) {
    int64_t slots = countLanesOfRow(extents.back(), vectorBits);
    Values identities = body.getIdentities(sweep), memory;
    {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(&entry);
      for (Value identity : identities)
        memory.push_back(memref::AllocaOp::create(
            b, MemRefType::get(slots, identity.getType()),
            b.getI64IntegerAttr(cacheLineBytes)));
    }
    auto load = [&](Value slot) {
      return llvm::map_to_vector(memory, [&](Value each) -> Value {
        return memref::LoadOp::create(b, each, slot);
      });
    };
    auto store = [&](ValueRange totals, Value slot) {
      for (auto [total, each] : llvm::zip(totals, memory))
        memref::StoreOp::create(b, total, each, slot);
      return Values();
    };
    Value zero = getIndex(0);
    emitFor(zero, getIndex(slots), 1, {},
            [&](Value slot, ValueRange) { return store(identities, slot); });
    // A slot takes several terms for each trip to the stack.
    int64_t stretch = termsOfTrip * slots;
    Value extent = getIndex(extents.back());
    emitFor(zero, extent, stretch, {}, [&](Value first, ValueRange) {
      Value end = arith::MinUIOp::create(
          b, arith::AddIOp::create(b, first, getIndex(stretch)), extent);
      return emitFor(zero, getIndex(slots), 1, {}, [&](Value slot, ValueRange) {
        Value begin = arith::AddIOp::create(b, first, slot);
        return store(emitFor(begin, end, slots, load(slot),
                             [&](Value index, ValueRange totals) {
                               body.point.back() = index;
                               for (plan::LoadOp term :
                                    sweep.getOps<plan::LoadOp>())
                                 if (passesThroughMemory(term))
                                   body.emitPrefetch(term, parallel, stretch);
                               return addTerms(sweep, totals);
                             }),
                     slot);
      });
    });
    for (int64_t half = slots / 2; half > 0; half /= 2)
      emitFor(zero, getIndex(half), 1, {}, [&](Value slot, ValueRange) {
        Values totals = load(slot);
        Values others = load(arith::AddIOp::create(b, slot, getIndex(half)));
        for (auto [i, total] : llvm::enumerate(totals))
          total = body.combine(sweep.getKind(i), total, others[i]);
        return store(totals, slot);
      });
    return load(zero);
  }

  void emitSweep(plan::SweepOp sweep) {
    Values totals;
    if (sweep.hasFixedOrder() && !kernel.getRowwise() &&
        kernel.getSwept().size() == 1)
      totals = sumAsRowwise(sweep);
    else
      totals = emitNest(
          parallel, std::ssize(extents), body.getIdentities(sweep),
          [&](ValueRange current) { return addTerms(sweep, current); });
    for (auto [i, total] : llvm::enumerate(totals))
      body.values.map(sweep.getResult(i),
                      kernel.getRowwise()
                          ? body.combineLanes(sweep.getKind(i), total)
                          : total);
  }

  plan::KernelOp kernel;
  Block &entry;
  Dims extents;
  int64_t parallel, laneDim;
  unsigned vectorBits;
  int64_t lanes;
  ImplicitLocOpBuilder b;
  LaneEmitter body;
  CacheHints hints;
  /// The stack memory that an op's results go to, and for an op of a later
  /// sweep the op that stands in for it.
  DenseMap<Operation *, Value> keptRows;
  DenseMap<Operation *, Operation *> reloaded;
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
      LoopEmitter emitter(kernel, function, vectorBits);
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
