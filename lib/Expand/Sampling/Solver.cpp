//===- Solver.cpp - The solvers of linear-Gaussian schedulers -------------===//
//
// The denoiser is linear in the latents x and in the model's prediction m:
// dx/dt = a(t) * x + b(t) * m. So the tensor work of a step is the same for
// every scheduler and every kind of prediction.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Sampling/Scheduler.h"

using namespace suffuse;

namespace {
class SolverStep {
public:
  explicit SolverStep(LoopBuilder &loop)
      : loop(loop), b(loop.b), s(loop.table.b),
        scheduler(Scheduler::get(loop.op.getScheduler(), s)) {}

  Value build(Value x) {
    TableBuilder &table = loop.table;
    Quantity t = table.getTime(table.step), end = table.getTime(table.step + 1);
    if (isa<sampler::OwnStepAttr>(*loop.op.getSolver()))
      return loop.callModel(x, {t, end});

    auto solver = sampler::Solver::get(*loop.op.getSolver());
    if (solver.churn && solver.churn->gamma > 0)
      std::tie(x, t) = buildChurn(*solver.churn, x, t);
    Quantity h = end - t;
    Value slope = getSlope(x, t);
    auto follow = [&](Quantity time) {
      return b.add(x, loop.combine({{slope, time}}));
    };
    if (!solver.secondCall)
      return follow(h);

    // A schedule ends at 0. Given times may, but the report cannot know.
    int64_t eulerSteps = table.table.getResizable() ? 1 : 0;
    auto branch =
        b.create<graph::IfOp>(x.getType(), table.addColumn(end), eulerSteps);
    OpBuilder::InsertionGuard guard(b.builder);
    b.builder.createBlock(&branch.getThenBody());
    Quantity reach = h * *solver.secondCall;
    Value ahead = getSlope(follow(reach), t + reach);
    double share = 1 / (2 * *solver.secondCall);
    b.create<graph::YieldOp>(
        b.add(x, loop.combine({{slope, h * (1 - share)}, {ahead, h * share}})));

    b.builder.createBlock(&branch.getElseBody());
    b.create<graph::YieldOp>(follow(h));
    return branch.getResult(0);
  }

private:
  /// Takes `x` back to an earlier time. Outside the window, neither changes.
  std::pair<Value, Quantity> buildChurn(const sampler::Churn &churn, Value x,
                                        Quantity t) {
    auto apply = [&](FlatSymbolRefAttr own, auto ofScheduler,
                     Quantity argument) {
      if (own)
        return Quantity(s, applyFormula(s, own, argument.get()));
      return churn.isInSigma ? Quantity(s, std::invoke(ofScheduler, scheduler,
                                                       argument.get()))
                             : argument;
    };
    Quantity level = apply(churn.level, &Scheduler::getSigma, t);
    Quantity raised = level * (1 + churn.gamma);
    Quantity earlier =
        apply(churn.levelInverse, &Scheduler::getSigmaInverse, raised);

    auto [from, to] = churn.addsVarianceOfLevel ? std::pair(level, raised)
                                                : std::pair(t, earlier);
    Quantity rise = (to - from) * (to + from);
    Quantity variance = select(rise < 0, 0, rise);
    // This factor is g^2 / (2 * t).
    if (churn.diffusion)
      variance = variance *
                 Quantity(s, applyFormula(s, churn.diffusion, t.get())) /
                 (2 * t);
    else if (churn.isInSigma)
      variance = variance *
                 (level * Quantity(s, scheduler->getNoiseRate(t.get())) / t);

    Quantity isActive = (level >= churn.low) & (level <= churn.high);
    Quantity deviation =
        select(isActive & unequal(t, 0), sqrt(variance) * churn.noise, 0);
    Quantity time = select(isActive, earlier, t);
    // The verifier knows how far the other levels reach.
    if (churn.levelInverse ||
        (churn.isInSigma && isa<sampler::CustomAttr>(loop.op.getScheduler())))
      requireReachable(time + deviation, level, raised);
    return {b.add(x, loop.combine({{loop.getNoise(), deviation}})), time};
  }

  void requireReachable(Quantity outcome, Quantity level, Quantity raised) {
    auto read = [&](Quantity scalar) { return Quantity(b, loop.read(scalar)); };
    require(b, abs(read(outcome)) < HUGE_VAL,
            "churn raises the noise level from {} to {}, which no time has; "
            "lower S_max or S_churn",
            {read(level), read(raised)});
  }

  /// dx/dt.
  Value getSlope(Value x, Quantity t) {
    auto [ofLatents, ofModel] = scheduler->getSlope(
        t.get(), *loop.op.getPrediction(), loop.op.getDenoisingType());
    return loop.combine(
        {{loop.callModel(x, t), {s, ofModel}}, {x, {s, ofLatents}}});
  }

  LoopBuilder &loop;
  /// For tensors, and for the table's scalars.
  graph::GraphBuilder &b, &s;
  std::unique_ptr<Scheduler> scheduler;
};
} // namespace

Value suffuse::buildSolverStep(LoopBuilder &loop, Value x) {
  return SolverStep(loop).build(x);
}
