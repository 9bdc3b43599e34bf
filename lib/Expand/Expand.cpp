//===- Expand.cpp - From the user's program to graph ops ------------------===//
//
//  1. Inline every call.
//  2. Turn each sampling loop into a table and a rolled loop.
//  3. Replace the other sampler ops, numbering their draws in program order.
//  4. Rewrite reductions into forms whose parts can be combined across ranks.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"
#include "lib/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/TypeSwitch.h"

namespace suffuse {
#define GEN_PASS_DEF_EXPANDPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The counter of Philox has 32 bits for the block of four within a sample.
static constexpr int64_t maxDrawsOfSample = int64_t{1} << 34;

namespace {
class Expander {
public:
  explicit Expander(MLIRContext *context)
      : builder(context), b(builder, builder.getUnknownLoc()) {}

  LogicalResult run(func::FuncOp entry) {
    entry.walk([&](sampler::LoopOp op) { stepColumns.insert(expandLoop(op)); });
    entry.walk([&](Operation *op) {
      builder.setInsertionPoint(op);
      b.loc = op->getLoc();
      // These would let the answer depend on what is fused, and so on the mesh.
      if (auto fast = dyn_cast<arith::ArithFastMathInterface>(op))
        op->setAttr(fast.getFastMathAttrName(),
                    builder.getAttr<arith::FastMathFlagsAttr>(
                        arith::FastMathFlags::none));
      if (Value replacement = expand(op)) {
        op->getResult(0).replaceAllUsesWith(
            b.cast(replacement, elementOf(op->getResult(0))));
        op->erase();
      }
    });
    entry.walk([](Operation *op) {
      if (isa<sampler::TimestepsOp, sampler::GivenTimesOp>(op))
        op->erase();
    });
    return failure(hasFailed);
  }

private:
  /// What replaces `op`, possibly in a wider type, or null if it stays.
  Value expand(Operation *op) {
    return TypeSwitch<Operation *, Value>(op)
        .Case<sampler::FirstTimeOp, sampler::NoiseOp, sampler::SampleTimeOp,
              sampler::LossWeightOp, sampler::InitLatentsOp,
              sampler::AddNoiseOp, graph::ReduceOp>(
            [&](auto concrete) { return expand(concrete); })
        .Default(Value());
  }

  Value expand(sampler::FirstTimeOp op) {
    TableBuilder table(builder, b.loc, op.getTimes());
    int64_t column = table.addColumn(table.getTime(0));
    Value row = b.create<graph::FirstRowOp>(table.getRowType(), table.table);
    return b.spread(b.take(row, 0, column), shapeOf(op));
  }

  Value expand(sampler::NoiseOp op) {
    Value noise = draw(op, op.getDistribution());
    auto type = cast<FloatType>(elementOf(op));
    if (op.getDistribution() == graph::Distribution::Normal ||
        !isNarrowFloat(type))
      return noise;
    // Rounding must not reach 1.
    double largest =
        1 - std::ldexp(1, -static_cast<int>(type.getFPMantissaWidth()));
    return b.create<arith::MinimumFOp>(noise, b.constant(largest, noise));
  }

  Value expand(sampler::SampleTimeOp op) {
    return Scheduler::get(op.getScheduler(), b)
        ->getSampleTime(getNoise(op, op.getNoise()));
  }

  Value expand(sampler::LossWeightOp op) {
    return Scheduler::get(op.getScheduler(), b)
        ->getLossWeight(b.widen(op.getTime()));
  }

  Value expand(sampler::InitLatentsOp op) {
    Value sigma =
        Scheduler::get(op.getScheduler(), b)->getSigma(b.widen(op.getTime()));
    return scaleSamples(getNoise(op, op.getNoise()), sigma);
  }

  Value expand(sampler::AddNoiseOp op) {
    auto scheduler = Scheduler::get(op.getScheduler(), b);
    Value t = b.widen(op.getTime());
    Value noise = getNoise(op, op.getNoise());
    Value signal = scaleSamples(b.widen(op.getClean()), scheduler->getAlpha(t));
    return b.add(signal, scaleSamples(noise, scheduler->getSigma(t)));
  }

  /// The mean of the shards' means is not the mean, and a partial sum must not
  /// be rounded to a narrow type.
  Value expand(graph::ReduceOp op) {
    bool isMean = op.getKind() == graph::Reduction::Mean;
    if (!isMean && !isNarrowFloat(elementOf(op)))
      return {};
    Value total = b.reduce(isMean ? graph::Reduction::Sum : op.getKind(),
                           b.widen(op.getInput()), op.getDims());
    int64_t terms = countOf(op.getInput()) / countOf(op);
    return isMean ? b.div(total, b.constant(terms, total)) : total;
  }

  Value scaleSamples(Value tensor, Value factors) {
    return b.mul(tensor,
                 b.spread(b.cast(factors, elementOf(tensor)), shapeOf(tensor)));
  }

  /// Normal noise for the result of `op`, in the type that it computes in.
  Value getNoise(Operation *op, Value recorded) {
    if (recorded)
      return b.widen(recorded);
    Value noise = draw(op, graph::Distribution::Normal);
    Type element = elementOf(op->getResult(0));
    return isNarrowFloat(element) ? noise : b.cast(noise, element);
  }

  Value draw(Operation *op, graph::Distribution distribution) {
    ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
    Dims sampleStrides(shape.size(), 0);
    Dims elementStrides = computeSuffixProduct(shape);
    if (!shape.empty()) {
      if (elementStrides[0] > maxDrawsOfSample) {
        op->emitError("a draw has at most 2^34 elements for each sample");
        hasFailed = true;
      }
      sampleStrides[0] = 1;
      elementStrides[0] = 0;
    }

    Type i64 = builder.getI64Type();
    Value seed = b.spread(
        b.create<graph::SeedOp>(RankedTensorType::get({}, i64)), shape);
    Value step = b.constant(0, seed);
    if (auto loop = op->getParentOfType<graph::LoopOp>())
      step = b.spread(b.cast(b.take(loop.getRow(), 0, stepColumns[loop]), i64),
                      shape);
    Value sample = b.iota(shape, sampleStrides);
    Value stream = b.constant(streams++, seed);
    return b.create<graph::RandomOp>(
        RankedTensorType::get(shape, builder.getF32Type()), distribution, seed,
        sample, step, stream, b.iota(shape, elementStrides));
  }

  OpBuilder builder;
  graph::GraphBuilder b;
  DenseMap<graph::LoopOp, int64_t> stepColumns;
  int64_t streams = 0;
  bool hasFailed = false;
};

struct Expand : suffuse::impl::ExpandPassBase<Expand> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    // Inlining can put one loop inside another, which the verifier refuses.
    if (!entry || failed(inlineCalls(entry)) || failed(verify(entry)) ||
        failed(Expander(&getContext()).run(entry)))
      signalPassFailure();
  }
};
} // namespace
