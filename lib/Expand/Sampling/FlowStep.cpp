//===- FlowStep.cpp - One step of a flow, with its log-probability --------===//
//
// Both types of step are Gaussian, with the mean A * x + C * v. They differ
// only in a few numbers for each sample, which are worked out in f64. A rollout
// and a single step do the same arithmetic, so that they agree in every bit.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/DiffusersSchedule.h"
#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Vectorise/MeshAxes.h"

#include <numbers>

using namespace suffuse;

/// Of the largest timestep. Two ways to compute one schedule in f32 differ by a
/// few of its last places.
static constexpr double timestepTolerance = 1e-6;

namespace {
/// For each sample, in f64. `max` is the second sigma of the schedule.
struct Sigmas {
  Quantity now, next, max;
};

/// What a call chooses, and the place of each sample's step in the schedule.
struct Exploration {
  /// Null for the attribute's level, and for all steps.
  Value noiseLevel, window;
  Quantity index;
};

/// An element's log-probability is offset - weight * (y - mean)^2.
struct Transition {
  Quantity diffusion, ofSample, ofVelocity, noiseScale, weight, offset;
  bool isDeterministic;
};

class FlowBuilder {
public:
  FlowBuilder(graph::GraphBuilder &b, Attribute type, Sigmas sigma,
              const Exploration &chosen, Value sample, Value velocity)
      : b(b), sigma(sigma), dt(sigma.next - sigma.now),
        rootDt(sqrt(sigma.now - sigma.next)),
        step(TypeSwitch<Attribute, Transition>(type)
                 .Case<sampler::FlowSdeAttr, sampler::FlowCpsAttr>(
                     [&](auto attr) { return choose(attr, chosen); })),
        x(narrow(sample)), v(narrow(velocity)),
        mean(x * each(step.ofSample) + v * each(step.ofVelocity)),
        elements(countOf(sample) / shapeOf(sample)[0]) {}

  /// The SDE has no step from 0, nor from 1 if the second sigma is 1 too.
  void requireDefined() {
    require(b, abs(step.ofVelocity) < HUGE_VAL,
            "there is no step from the sigma {}, when the second is {}",
            {sigma.now, sigma.max});
  }

  /// The next sample. `given` may be null.
  Value move(Value given, function_ref<Value()> getNoise) {
    if (step.isDeterministic)
      return (x + v * each(dt)).get();
    return (given ? narrow(given)
                  : mean + narrow(getNoise()) * each(step.noiseScale))
        .get();
  }

  /// The sum is exact, and so alike on every mesh.
  Value score(Value y) {
    Value distance = b.cast((narrow(y) - mean).get(), b.builder.getF64Type());
    Value squares = b.create<graph::ReduceOp>(
        typeOf(distance).clone(shapeOf(y).take_front()), graph::Reduction::Sum,
        b.mul(distance, distance), dimRange(1, rankOf(y)), /*exact=*/true);
    Quantity total(b, allowReshard(b, squares));
    return narrow((step.offset - step.weight / elements * total).get()).get();
  }

  /// The results of `sampler.flow_step`, but for their shapes and types.
  SmallVector<Value> getResults(Value y) {
    Quantity distance = narrow(y) - mean, slope = 2 * step.weight / elements;
    return {y,
            score(y),
            mean.get(),
            step.diffusion.get(),
            rootDt.get(),
            sigma.now.get(),
            Value(),
            (distance * each(slope * step.ofVelocity)).get(),
            (distance * each(slope)).get(),
            step.ofSample.get(),
            step.ofVelocity.get()};
  }

private:
  /// Outside the window a step is Euler's, and is certain.
  Transition choose(auto attr, const Exploration &chosen) {
    auto ofEach = [&](Value numbers) {
      return Quantity(b, b.spread(b.cast(numbers, b.builder.getF64Type()),
                                  shapeOf(dt.get())));
    };
    Transition noisy = getTransition(
        attr, chosen.noiseLevel ? ofEach(chosen.noiseLevel)
                                : Quantity(attr.getNoiseLevel().value).as(dt));
    if (!chosen.window)
      return noisy;
    Quantity first = ofEach(b.take(chosen.window, 0, 0)),
             end = ofEach(b.take(chosen.window, 0, 1));
    Quantity isInside = (chosen.index >= first) & (chosen.index < end);
    return {.diffusion = select(isInside, noisy.diffusion, 0),
            .ofSample = select(isInside, noisy.ofSample, 1),
            .ofVelocity = select(isInside, noisy.ofVelocity, dt),
            .noiseScale = select(isInside, noisy.noiseScale, 0),
            .weight = select(isInside, noisy.weight, 0),
            .offset = select(isInside, noisy.offset.as(dt), 0),
            .isDeterministic = noisy.isDeterministic};
  }

  Transition getTransition(sampler::FlowSdeAttr attr, Quantity level) {
    Quantity below = select(equal(sigma.now, 1), sigma.max, sigma.now);
    Quantity g = sqrt(sigma.now / (1 - below)) * level;
    if (attr.getDiffusionClip())
      g = min(g, attr.getDiffusionClipValue().value / rootDt);
    Quantity pull = square(g) / (2 * sigma.now), scale = g * rootDt;
    Quantity isCertain = equal(scale, 0);
    Quantity peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2 / scale;
    return {.diffusion = g,
            .ofSample = 1 + pull * dt,
            .ofVelocity = (1 + pull * (1 - sigma.now)) * dt,
            .noiseScale = scale,
            .weight = select(isCertain, 0, 1 / (2 * square(scale))),
            .offset = select(isCertain, 0, log(peak)),
            .isDeterministic = attr.getDeterministic()};
  }

  Transition getTransition(sampler::FlowCpsAttr attr, Quantity level) {
    Quantity angle = level * (std::numbers::pi / 2);
    Quantity signal = 1 - sigma.next, g = sigma.next * sin(angle);
    Quantity kept = sigma.next * abs(cos(angle));
    return {.diffusion = g,
            .ofSample = signal + kept,
            .ofVelocity = kept * (1 - sigma.now) - sigma.now * signal,
            .noiseScale = g,
            .weight = Quantity(1).as(g),
            .offset = 0,
            .isDeterministic = attr.getDeterministic()};
  }

  Quantity narrow(Value value) {
    return {b, b.cast(value, b.builder.getF32Type())};
  }
  /// A number for each sample, at each of its elements.
  Quantity each(Quantity factors) {
    return {b, b.spread(narrow(factors.get()).get(), shapeOf(x.get()))};
  }

  graph::GraphBuilder &b;
  Sigmas sigma;
  Quantity dt, rootDt;
  Transition step;
  Quantity x, v, mean;
  int64_t elements;
};
} // namespace

void suffuse::checkExploration(graph::GraphBuilder &b, Value noiseLevel,
                               Value window) {
  Type f64 = b.builder.getF64Type();
  if (noiseLevel) {
    Quantity level(b, b.cast(noiseLevel, f64));
    require(b, (level >= 0) & (level < HUGE_VAL),
            "noise_level must be finite and not negative, but is {}", level);
  }
  if (window) {
    Quantity first(b, b.cast(b.take(window, 0, 0), f64)),
        end(b, b.cast(b.take(window, 0, 1), f64));
    require(b, (first >= 0) & (first <= end),
            "the window cannot go from step {} to before step {}",
            {first, end});
  }
}

/// The place of the timestep that is nearest to each sample's: the second, if
/// there are several.
static Quantity findSteps(graph::GraphBuilder &b, sampler::FlowStepOp op) {
  Type f64 = b.builder.getF64Type();
  Dims shape = {shapeOf(op.getSample())[0], countOf(op.getTimesteps())};
  Quantity wanted(b, b.spread(b.cast(op.getTimestep(), f64), shape[0]));
  Quantity known(b, b.broadcast(b.cast(op.getTimesteps(), f64), shape, 1));
  auto along = [&](Quantity each) {
    return Quantity(b, b.spread(each.get(), shape));
  };
  auto least = [&](Quantity row) {
    return Quantity(b, b.reduce(graph::Reduction::Min, row.get(), 1));
  };
  double nowhere = shape[1];
  Quantity places(b, b.cast(b.iota(shape, {0, 1}), f64));
  Quantity distances = abs(along(wanted) - known), nearest = least(distances);
  Quantity matches = select(equal(distances, along(nearest)), places, nowhere);
  Quantity first = least(matches);
  Quantity second = least(select(matches > along(first), matches, nowhere));
  require(b, nearest <= -least(-abs(known)) * timestepTolerance,
          "the timestep {} is not in the schedule", wanted);
  return select(second < nowhere, second, first);
}

void suffuse::expandFlowStep(sampler::FlowStepOp op) {
  OpBuilder builder(op);
  graph::GraphBuilder b(builder, op.getLoc());
  requireFalling(b, op.getSigmas(), "sigmas", 1 + firstSigmaTolerance, 0,
                 /*mayRepeat=*/true);
  checkExploration(b, op.getNoiseLevel(), op.getWindow());
  Quantity index = findSteps(b, op);
  Value sigmas = b.cast(op.getSigmas(), builder.getF64Type());
  auto getSigma = [&](Quantity at) -> Quantity {
    Value place = b.cast(at.as(index).get(), builder.getI64Type());
    Value sigma =
        b.create<graph::GatherOp>(index.get().getType(), sigmas, place, 0);
    return startAtOne({b, sigma}, at);
  };

  FlowBuilder flow(b, op.getSdeType(),
                   {getSigma(index), getSigma(index + 1), getSigma(1)},
                   {op.getNoiseLevel(), op.getWindow(), index}, op.getSample(),
                   op.getModelOutput());
  flow.requireDefined();
  SmallVector<Value> results = flow.getResults(flow.move(op.getGiven(), [&] {
    return op.getNoise()
               ? Value(op.getNoise())
               : b.create<sampler::NoiseOp>(op.getPrevSample().getType(),
                                            graph::Distribution::Normal,
                                            Value());
  }));
  results[cast<OpResult>(op.getSigmaMax()).getResultNumber()] =
      b.take(sigmas, 0, 1);
  for (auto [old, value] : llvm::zip_equal(op.getResults(), results))
    old.replaceAllUsesWith(
        b.reshape(b.cast(value, builder.getF32Type()), shapeOf(old)));
  op.erase();
}

/// The sigmas are those that `sampler.schedule` gives in f32, and the latents
/// are scored as they are stored. So a `sampler.flow_step` can repeat the step.
StepState suffuse::buildRolloutStep(LoopBuilder &loop, Value x) {
  graph::GraphBuilder &b = loop.b;
  DiffusersSchedule schedule(loop.op.getScheduler(), loop.table);
  Quantity step = loop.table.step;
  Value each = b.splat(b.builder.getF32FloatAttr(0), shapeOf(x)[0]);
  auto getSigma = [&](Quantity at) -> Quantity {
    Value rounded = loop.read(schedule.getSigma(at.as(step)), each);
    return {b, b.cast(rounded, b.builder.getF64Type())};
  };
  Value velocity = loop.callModel(x, schedule.getTimestep(step));
  Quantity index(b, b.spread(loop.read(step), shapeOf(each)));
  FlowBuilder flow(b, *loop.op.getSolver(),
                   {getSigma(step), getSigma(step + 1), getSigma(1)},
                   {loop.op.getNoiseLevel(), loop.op.getWindow(), index}, x,
                   velocity);
  Value y = b.cast(flow.move({}, [&] { return loop.getNoise(); }),
                   elementOf(loop.op.getLatents()));
  return {y, {}, flow.score(y)};
}
