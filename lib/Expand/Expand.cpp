//===- Expand.cpp - From the user's program to graph ops ------------------===//
//
//  1. Inline every call.
//  2. Spell out flow steps and step caches, and turn each loop into a table and
//     a rolled loop.
//  3. Replace the other sampler ops, numbering their draws in program order.
//     Rewrite reductions into forms whose parts can be combined across ranks.
//  4. Write the reverse pass of each gradient that is asked for.
//  5. Vectorise the bodies of guidance and of maps, innermost first.
//  6. Turn the reads and writes of state into values.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/DiffusersSchedule.h"
#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Sampling/Scheduler.h"
#include "lib/Expand/Sampling/TabulatedSchedule.h"
#include "lib/Expand/State.h"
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

/// Draws in a loop count their streams from here, so that they stay the same,
/// and independent of the first latents, wherever those come from.
static constexpr int64_t firstStreamOfSteps = int64_t{1} << 31;

namespace {
class Expander {
public:
  explicit Expander(MLIRContext *context)
      : builder(context), b(builder, builder.getUnknownLoc()) {}

  LogicalResult run(func::FuncOp entry) {
    entry.walk(expandFlowStep);
    int64_t caches = 0;
    entry.walk([&](sampler::StepCacheOp op) { expandStepCache(op, caches++); });
    if (failed(checkState(entry)))
      return failure();
    entry.walk([&](sampler::LoopOp op) {
      Value seeds = op.getSeeds();
      auto [loop, stepColumn] = LoopBuilder(op).build();
      loops[loop] = {stepColumn, seeds};
    });
    entry.walk([&](Operation *op) {
      builder.setInsertionPoint(op);
      b.loc = op->getLoc();
      checkTimes(op);
      if (isa<sampler::StepOp>(op)) {
        emitError(b.loc, "there is no step outside a sampling loop");
        hasFailed = true;
      }
      if (Value replacement = expand(op)) {
        op->getResult(0).replaceAllUsesWith(
            b.cast(replacement, elementOf(op->getResult(0))));
        op->erase();
      }
    });
    entry.walk([&](Operation *op) {
      // These would let the answer depend on what is fused, and so on the mesh.
      if (auto fast = dyn_cast<arith::ArithFastMathInterface>(op))
        op->setAttr(fast.getFastMathAttrName(),
                    builder.getAttr<arith::FastMathFlagsAttr>(
                        arith::FastMathFlags::none));
      if (isa<sampler::TimestepsOp, sampler::GivenTimesOp,
              sampler::TabulatedTimesOp>(op))
        op->erase();
    });
    if (hasFailed || failed(expandGradients(entry)))
      return failure();
    WalkResult result = entry.walk([](Operation *op) {
      return WalkResult(TypeSwitch<Operation *, LogicalResult>(op)
                            .Case(expandGuidance)
                            .Case(expandMap)
                            .Default(success()));
    });
    return failure(result.wasInterrupted() || failed(removeState(entry)));
  }

private:
  void checkTimes(Operation *op) {
    auto timesteps = dyn_cast<sampler::TimestepsOp>(op);
    if (Value sigmas = timesteps ? timesteps.getSigmas() : Value()) {
      requireFalling(b, sigmas, "sigmas", 1, 0);
      Quantity all(b, b.cast(sigmas, builder.getF64Type()));
      require(b, all > 0, "the sigmas must leave out the final {}", all);
    }
    if (timesteps && isa<sampler::DiffusersAttr>(timesteps.getScheduler()))
      checkDiffusersSteps(b, timesteps);
  }

  /// What replaces `op`, possibly in a wider type, or null if it stays.
  Value expand(Operation *op) {
    return TypeSwitch<Operation *, Value>(op)
        .Case<sampler::FirstTimeOp, sampler::ScheduleOp, sampler::NoiseOp,
              sampler::SampleTimeOp, sampler::LossWeightOp,
              sampler::InitLatentsOp, sampler::AddNoiseOp,
              sampler::CoefficientOp, sampler::DenoiserOp, graph::ReduceOp,
              graph::ScatterOp>([&](auto concrete) { return expand(concrete); })
        .Default(Value());
  }

  Value expand(sampler::FirstTimeOp op) {
    Quantity first = readAtStart(b, op.getTimes(), [](TableBuilder &table) {
      return table.getTime(table.step);
    });
    return b.spread(first.get(), shapeOf(op));
  }

  Value expand(sampler::ScheduleOp op) {
    using sampler::SchedulePart;
    if (auto times = op.getTimes().getDefiningOp<sampler::TabulatedTimesOp>())
      return readInitialSigma(b, times);
    auto getEntry = [&](TableBuilder &table, Quantity index) -> Quantity {
      if (!isa<sampler::DiffusersAttr>(op.getScheduler())) {
        Quantity time = table.getTime(index);
        if (op.getPart() == SchedulePart::Timesteps)
          return time;
        return {
            table.b,
            Scheduler::get(op.getScheduler(), table.b)->getSigma(time.get())};
      }
      DiffusersSchedule schedule(op.getScheduler(), table);
      if (op.getPart() == SchedulePart::Timesteps)
        return select(index < table.steps, schedule.getTimestep(index), 0);
      return op.getPart() == SchedulePart::Sigmas ? schedule.getSigma(index)
                                                  : schedule.getInitialSigma();
    };
    // Each step has a row, so the last entry is in the last step's end.
    TableBuilder table(builder, b.loc, op.getTimes());
    int64_t start = table.addColumn(getEntry(table, table.step));
    int64_t end = table.addColumn(getEntry(table, table.step + 1));
    SmallVector<Value> entries = {table.readColumn(b, start, 1)};
    if (countOf(op) > 1)
      entries.push_back(table.readColumn(b, end, countOf(op) - 1));
    return b.reshape(b.concat(entries, 0), shapeOf(op));
  }

  Value expand(sampler::NoiseOp op) {
    Value noise = draw(op, op.getDistribution(), shapeOf(op));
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
    auto scheduler = Scheduler::get(op.getScheduler(), b);
    if (op.getNoise())
      return scheduler->getSampleTime(b.widen(op.getNoise()));
    return scheduler->getSampleTime(scheduler->drawForTime(
        [&](graph::Distribution kind) { return drawLike(op, kind); }));
  }

  Value expand(sampler::CoefficientOp op) {
    // In the order of sampler::Coefficient.
    static constexpr std::array formulas = {
        &Scheduler::getAlpha, &Scheduler::getSigma, &Scheduler::getAlphaDot,
        &Scheduler::getSigmaDot, &Scheduler::getSigmaInverse};
    return std::invoke(formulas[llvm::to_underlying(op.getKind())],
                       Scheduler::get(op.getScheduler(), b),
                       b.cast(op.getInput(), builder.getF64Type()));
  }

  /// The factors are worked out in f64, as a loop's are.
  Value expand(sampler::DenoiserOp op) {
    auto [ofLatents, ofModel] =
        Scheduler::get(op.getScheduler(), b)
            ->getSlope(b.cast(op.getTime(), builder.getF64Type()),
                       op.getPrediction(), op.getDenoisingType());
    Value predicted = scaleSamples(b.widen(op.getPredicted()), ofModel);
    return b.add(scaleSamples(b.widen(op.getLatents()), ofLatents), predicted);
  }

  Value expand(sampler::LossWeightOp op) {
    return Scheduler::get(op.getScheduler(), b)
        ->getLossWeight(b.widen(op.getTime()));
  }

  Value expand(sampler::InitLatentsOp op) { return getScaledNoise(op); }

  Value expand(sampler::AddNoiseOp op) {
    Value alpha =
        Scheduler::get(op.getScheduler(), b)->getAlpha(b.widen(op.getTime()));
    Value signal = scaleSamples(b.widen(op.getClean()), alpha);
    return b.add(signal, getScaledNoise(op));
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

  /// Narrow updates are combined in f32, and rounded once.
  Value expand(graph::ScatterOp op) {
    if (op.getKind() == graph::Update::Replace || !isNarrowFloat(elementOf(op)))
      return {};
    Value input = b.widen(op.getInput()), updates = b.widen(op.getUpdates());
    return b.create<graph::ScatterOp>(input.getType(), op.getKind(), input,
                                      op.getIndices(), updates, op.getDim());
  }

  Value scaleSamples(Value tensor, Value factors) {
    return b.mul(tensor,
                 b.spread(b.cast(factors, elementOf(tensor)), shapeOf(tensor)));
  }

  /// sigma(t) times the scheduler's noise.
  template <typename Op>
  Value getScaledNoise(Op op) {
    Value noise = op.getNoise() ? b.widen(op.getNoise())
                                : drawLike(op, graph::Distribution::Normal);
    auto drawMore = [&](graph::Distribution kind, ArrayRef<int64_t> shape) {
      return draw(op, kind, shape);
    };
    return scaleSamples(noise, Scheduler::get(op.getScheduler(), b)
                                   ->getNoiseScale(b.widen(op.getTime()),
                                                   op.getChi2(), drawMore));
  }

  /// Noise for the result of `op`, in the type that it computes in.
  Value drawLike(Operation *op, graph::Distribution distribution) {
    Value noise = draw(op, distribution, shapeOf(op->getResult(0)));
    Type element = elementOf(op->getResult(0));
    return isNarrowFloat(element) ? noise : b.cast(noise, element);
  }

  /// The seeds that serve `op`, if any, and the op that was given them.
  std::pair<Value, Operation *> findSeeds(Operation *op) {
    Value own = TypeSwitch<Operation *, Value>(op)
                    .Case<sampler::NoiseOp, sampler::InitLatentsOp>(
                        [](auto concrete) { return concrete.getSeeds(); })
                    .Default(Value());
    auto loop = op->getParentOfType<graph::LoopOp>();
    if (own || !loop)
      return {own, op};
    return {loops[loop].seeds, loop};
  }

  /// The seed and the sample of each element of a draw.
  std::pair<Value, Value> findOrigin(Operation *op, ArrayRef<int64_t> shape,
                                     ArrayRef<int64_t> sampleStrides) {
    Value callSeed = b.create<graph::SeedOp>(
        RankedTensorType::get({}, builder.getI64Type()));
    auto map = op->getParentOfType<sampler::MapOp>();
    int64_t count = shape.empty() ? 1 : shape[0];
    // The examples of a map draw as if they stood in one batch.
    auto numberSamples = [&](ArrayRef<int64_t> extents) -> Value {
      Value own = b.iota(extents, sampleStrides.take_front(extents.size()));
      if (!map)
        return own;
      Value first = b.create<arith::MulIOp>(map.getIndex(),
                                            b.constant(count, map.getIndex()));
      return b.create<arith::AddIOp>(own, b.spread(first, extents));
    };

    auto [seeds, owner] = findSeeds(op);
    bool spansMap = map && owner->isProperAncestor(map);
    int64_t served = spansMap ? map.countExamples() * count : count;
    if (!seeds || served % shapeOf(seeds)[0] != 0)
      return {b.spread(callSeed, shape), numberSamples(shape)};

    // A sample may have several rows of the draw, as a video has frames.
    int64_t samples = shapeOf(seeds)[0], run = served / samples;
    ArrayRef<int64_t> rows = shape.take_front();
    Value usual = numberSamples(rows);
    auto ofRows = [&](Value ofSamples) -> Value {
      if (!spansMap)
        return b.reshape(ofSamples, rows);
      return b.create<graph::GatherOp>(usual.getType(),
                                       b.reshape(ofSamples, served), usual, 0);
    };
    auto readColumn = [&](int64_t column) {
      return ofRows(b.spread(b.take(seeds, 1, column), {samples, run}));
    };
    Value index = readColumn(1);
    Value isOwn = b.create<arith::CmpIOp>(arith::CmpIPredicate::sge, index,
                                          b.constant(0, index));
    if (run > 1)
      index = b.create<arith::AddIOp>(
          b.create<arith::MulIOp>(index, b.constant(run, index)),
          ofRows(b.iota({samples, run}, {0, 1})));
    auto choose = [&](Value own, Value otherwise) {
      return b.spread(b.create<arith::SelectOp>(isOwn, own, otherwise), shape);
    };
    Value ownSeed = readColumn(0);
    return {choose(ownSeed, b.spread(callSeed, rows)), choose(index, usual)};
  }

  Value draw(Operation *op, graph::Distribution distribution,
             ArrayRef<int64_t> shape) {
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

    auto [seed, sample] = findOrigin(op, shape, sampleStrides);
    Value step = b.constant(0, seed);
    auto loop = op->getParentOfType<graph::LoopOp>();
    if (loop)
      step = b.spread(b.cast(b.take(loop.getRow(), 0, loops[loop].stepColumn),
                             builder.getI64Type()),
                      shape);
    Value stream = b.constant(loop ? streamsOfSteps++ : streams++, seed);
    return b.create<graph::RandomOp>(
        RankedTensorType::get(shape, builder.getF32Type()), distribution, seed,
        sample, step, stream, b.iota(shape, elementStrides));
  }

  /// What the draws in a loop depend on.
  struct LoopDraws {
    int64_t stepColumn = 0;
    Value seeds;
  };

  OpBuilder builder;
  graph::GraphBuilder b;
  DenseMap<graph::LoopOp, LoopDraws> loops;
  int64_t streams = 0, streamsOfSteps = firstStreamOfSteps;
  bool hasFailed = false;
};

struct Expand : suffuse::impl::ExpandPassBase<Expand> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    // Inlining can put one loop inside another, which the verifier refuses.
    if (!entry || failed(inlineCalls(entry)) || failed(verify(entry)) ||
        entry.walk([](Operation *op) { return WalkResult(checkFormulas(op)); })
            .wasInterrupted() ||
        failed(Expander(&getContext()).run(entry)))
      return signalPassFailure();
    for (func::FuncOp function :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>()))
      if (function != entry)
        function.erase();
  }
};
} // namespace
