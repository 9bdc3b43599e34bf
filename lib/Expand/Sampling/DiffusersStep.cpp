//===- DiffusersStep.cpp - The steps of diffusers' schedulers -------------===//
//
// The order of a multistep solver changes from step to step, but its tensor
// work does not: a term that a step lacks has the factor 0.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/DiffusersSchedule.h"
#include "lib/Expand/Sampling/Loop.h"

using namespace suffuse;
using Config = sampler::DiffusersConfig;

/// A move over less of the log signal-to-noise ratio is only rounding.
static constexpr double leastMove = 1e-9;
/// DPM-Solver's `lower_order_final` acts on runs of fewer steps.
static constexpr int64_t shortRun = 15;

namespace {
/// The latents are signal * x0 + noise * epsilon.
struct Level {
  Quantity sigma, signal, noise;

  Quantity getLogRatio() const { return log(signal / noise); }
};

/// The factors of a move that starts from a prediction P of x0.
struct Move {
  Quantity ofStart, ofPrediction;
  /// Of other predictions, less P.
  SmallVector<Quantity> ofChanges;
};

class DiffusersStep {
public:
  explicit DiffusersStep(LoopBuilder &loop)
      : loop(loop), b(loop.b), schedule(loop.op.getScheduler(), loop.table),
        config(schedule.config), i(loop.table.step), steps(loop.table.steps),
        t(schedule.getTimestep(i)) {}

  StepState build(const StepState &state) {
    Value x = state.latents;
    switch (config.kind) {
    case Config::Kind::FlowMatch:
      return {follow(x, loop.callModel(x, t))};
    case Config::Kind::Euler:
      return {buildEuler(x)};
    case Config::Kind::Ddim:
    case Config::Kind::Ddpm:
      return {buildDdimOrDdpm(x)};
    case Config::Kind::DpmSolver:
      return buildDpmSolver(x, state.history);
    case Config::Kind::UniPc:
      return buildUniPc(x, state.history);
    }
    llvm_unreachable("unknown scheduler");
  }

private:
  /// Euler's step in sigma.
  Value follow(Value x, Value slope) {
    Quantity change = schedule.getSigma(i + 1) - schedule.getSigma(i);
    return b.add(x, loop.combine({{slope, change}}));
  }

  Level getLevel(Quantity index) {
    Quantity sigma = schedule.getSigma(index);
    if (config.hasFlowSigmas)
      return {sigma, 1 - sigma, sigma};
    Quantity signal = 1 / sqrt(square(sigma) + 1);
    return {sigma, signal, sigma * signal};
  }

  Value getClean(Value x, Value m, const Level &at) {
    switch (config.target) {
    case Config::Target::Epsilon:
      return loop.combine(
          {{b.sub(x, loop.combine({{m, at.noise}})), 1 / at.signal}});
    case Config::Target::Sample:
      return m;
    case Config::Target::Velocity:
      return loop.combine({{x, at.signal}, {m, -at.noise}});
    case Config::Target::Flow:
      return b.sub(x, loop.combine({{m, at.sigma}}));
    }
    llvm_unreachable("unknown prediction");
  }

  Value getEpsilon(Value x, Value m, const Level &at) {
    if (config.target == Config::Target::Epsilon)
      return m;
    if (config.target == Config::Target::Velocity)
      return loop.combine({{m, at.signal}, {x, at.noise}});
    return loop.combine(
        {{b.sub(x, loop.combine({{m, at.signal}})), 1 / at.noise}});
  }

  /// Its latents have the signal 1, but the model's have the variance 1.
  Value buildEuler(Value x) {
    Level now = getLevel(i);
    Value scaled = loop.combine({{x, now.signal}});
    return follow(x, getEpsilon(scaled, loop.callModel(scaled, t), now));
  }

  Value buildDdimOrDdpm(Value x) {
    Quantity p = schedule.getSignal(t);
    Level now{0, sqrt(p), sqrt(1 - p)};
    Value m = loop.callModel(x, t), clean = getClean(x, m, now);
    if (config.clipRange) {
      clean =
          b.create<arith::MaximumFOp>(clean, b.constant(-*config.clipRange, x));
      clean =
          b.create<arith::MinimumFOp>(clean, b.constant(*config.clipRange, x));
    }

    bool isDdim = config.kind == Config::Kind::Ddim;
    // DDIM keeps this stride whatever the spacing.
    Quantity next =
        isDdim ? t - floor(config.trainSteps / steps)
               : select(i + 1 < steps, schedule.getTimestep(i + 1), -1);
    Quantity q = schedule.getSignal(next);
    if (config.endsWithFullSignal)
      q = select(next < 0, 1, q);
    Quantity beta = 1 - p / q, variance = beta * (1 - q) / (1 - p);

    if (!isDdim) {
      Quantity added = config.hasLargeVariance ? beta : max(variance, 1e-20);
      return loop.combine({{clean, sqrt(q) * beta / (1 - p)},
                           {x, sqrt(p / q) * (1 - q) / (1 - p)},
                           {loop.getNoise(), select(t > 0, sqrt(added), 0)}});
    }
    Quantity added = config.eta * config.eta * variance;
    SmallVector<std::pair<Value, Quantity>> terms = {
        {clean, sqrt(q)}, {getEpsilon(x, m, now), sqrt(max(1 - q - added, 0))}};
    if (config.eta > 0)
      terms.push_back({loop.getNoise(), sqrt(added)});
    return loop.combine(terms);
  }

  /// A move to no noise gives the prediction, and one of no length its start.
  static Move withLimits(Move move, const Level &to, Quantity h) {
    Quantity isEnd = equal(to.sigma, 0), isStill = abs(h) < leastMove;
    move.ofStart = select(isEnd, 0, select(isStill, 1, move.ofStart));
    move.ofPrediction = select(isEnd, 1, select(isStill, 0, move.ofPrediction));
    for (Quantity &factor : move.ofChanges)
      factor = select(isEnd | isStill, 0, factor);
    return move;
  }

  Value apply(const Move &move, Value start, Value prediction,
              ValueRange others) {
    SmallVector<std::pair<Value, Quantity>> terms = {
        {start, move.ofStart}, {prediction, move.ofPrediction}};
    for (auto [other, factor] : llvm::zip_equal(others, move.ofChanges))
      terms.push_back({b.sub(other, prediction), factor});
    return loop.combine(terms);
  }

  /// Remembers the last prediction, at the second order.
  StepState buildDpmSolver(Value x, ArrayRef<Value> history) {
    Level now = getLevel(i), to = getLevel(i + 1);
    Quantity h = to.getLogRatio() - now.getLogRatio();
    // The SDE's formulas are the ODE's, over twice the length.
    Quantity length = config.isSde ? 2 * h : h, gain = -expm1(-length);
    Quantity kept = to.noise / now.noise;
    Move move{config.isSde ? kept * exp(-h) : kept, to.signal * gain};
    if (!history.empty()) {
      Quantity isFirstOrder = equal(i, loop.firstStep);
      Quantity isLast = equal(i + 1, steps);
      if (config.takesEulerLast)
        isFirstOrder = isFirstOrder | isLast;
      if (config.lowersOrderLast)
        isFirstOrder = isFirstOrder | (isLast & (steps < shortRun));
      Quantity weight = config.isSecondVariant ? 1 - gain / length : gain / 2;
      Quantity back = getLevel(i - 1).getLogRatio() - now.getLogRatio();
      move.ofChanges = {select(isFirstOrder, 0, to.signal * weight * h / back)};
    }

    Value clean = getClean(x, loop.callModel(x, t), now);
    Value next = apply(withLimits(move, to, h), x, clean, history);
    if (config.isSde)
      next = b.add(
          next,
          loop.combine({{loop.getNoise(),
                         select(h < leastMove, 0, to.noise * sqrt(gain))}}));
    return {next, SmallVector<Value>(history.size(), clean)};
  }

  /// The weights that make the sum of weight * node^j equal `moments[j]`. Each
  /// is the moment of a Lagrange polynomial, which is built factor by factor.
  static SmallVector<Quantity> solveWeights(ArrayRef<Quantity> nodes,
                                            ArrayRef<Quantity> moments) {
    if (nodes.size() == 1)
      return {0.5};
    SmallVector<Quantity> weights;
    for (const Quantity &own : nodes) {
      SmallVector<Quantity> rest(moments.take_front(nodes.size()));
      for (const Quantity &other : nodes) {
        if (&other == &own)
          continue;
        for (size_t j = 0; j + 1 < rest.size(); ++j)
          rest[j] = (rest[j + 1] - other * rest[j]) / (own - other);
        rest.pop_back();
      }
      weights.push_back(rest.front());
    }
    return weights;
  }

  /// UniPC's move from step `from`. Its changes are those of the predictions
  /// before that step's, latest first, and for the corrector then the next.
  Move getUniPcMove(Quantity from, bool isCorrector) {
    Level now = getLevel(from), to = getLevel(from + 1);
    Quantity ratio = now.getLogRatio(), h = to.getLogRatio() - ratio;
    Quantity change = expm1(-h), scale = config.isSecondVariant ? -h : change;
    SmallVector<Quantity> moments, nodes;
    Quantity phi = -change / h - 1;
    double factorial = 1;
    for (int64_t j = 1; j <= config.order; ++j) {
      moments.push_back(factorial * phi / scale);
      factorial *= j + 1;
      phi = -phi / h - 1 / factorial;
    }

    Quantity order = from - loop.firstStep + 1;
    if (config.lowersOrderLast)
      order = min(order, steps - from);
    Move move{to.noise / now.noise, -to.signal * change};
    move.ofChanges.assign(config.order - 1 + isCorrector, Quantity(0).as(h));
    for (int64_t tried = 1; tried <= config.order; ++tried) {
      if (tried > 1)
        nodes.push_back((getLevel(from - (tried - 1)).getLogRatio() - ratio) /
                        h);
      SmallVector<Quantity> used = nodes;
      if (isCorrector)
        used.push_back(Quantity(1).as(h));
      for (auto [k, weight] : llvm::enumerate(solveWeights(used, moments))) {
        Quantity &factor =
            k < nodes.size() ? move.ofChanges[k] : move.ofChanges.back();
        factor = select(order >= tried, -to.signal * scale * weight / used[k],
                        factor);
      }
    }
    return withLimits(move, to, h);
  }

  /// Remembers the corrected latents, and then the predictions, latest first.
  StepState buildUniPc(Value x, ArrayRef<Value> history) {
    Value clean = getClean(x, loop.callModel(x, t), getLevel(i));
    ArrayRef<Value> earlier = history.drop_front();

    Quantity corrects = i > loop.firstStep;
    for (int64_t disabled : config.uncorrectedSteps)
      corrects = corrects & unequal(i - 1, disabled);
    Move corrector = getUniPcMove(i - 1, /*isCorrector=*/true);
    for (Quantity *factor : {&corrector.ofStart, &corrector.ofPrediction})
      *factor = select(corrects, *factor, 0);
    for (Quantity &factor : corrector.ofChanges)
      factor = select(corrects, factor, 0);
    SmallVector<Value> others(earlier.drop_front());
    others.push_back(clean);
    Value start = apply(corrector, history.front(), earlier.front(), others);
    start = b.add(start,
                  loop.combine({{x, select(corrects, 0, Quantity(1).as(i))}}));

    StepState next{apply(getUniPcMove(i, /*isCorrector=*/false), start, clean,
                         earlier.drop_back()),
                   {start, clean}};
    llvm::append_range(next.history, earlier.drop_back());
    return next;
  }

  LoopBuilder &loop;
  graph::GraphBuilder &b;
  DiffusersSchedule schedule;
  const Config &config;
  /// The step's index, the number of steps, and the step's timestep.
  Quantity i, steps, t;
};
} // namespace

int64_t suffuse::countHistory(const Config &config) {
  if (config.kind == Config::Kind::UniPc)
    return config.order + 1;
  return config.kind == Config::Kind::DpmSolver ? config.order - 1 : 0;
}

StepState suffuse::buildDiffusersStep(LoopBuilder &loop,
                                      const StepState &state) {
  return DiffusersStep(loop).build(state);
}
