//===- ExponentialStep.cpp - Exponential Euler and DPM-Solver++(2M) -------===//
//
// Under a linear-Gaussian scheduler, dx/dt is linear in the latents and in a
// prediction P of x0 or of the noise. If P stays as it is, a step has a closed
// form. DPM-Solver++(2M) takes for P its value in the middle of the step, on
// the line through the last two in the log signal-to-noise ratio.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Sampling/Scheduler.h"

using namespace suffuse;
using sampler::Prediction;

namespace {
struct ForwardLevel {
  Quantity time, alpha, sigma;

  Quantity getLogRatio() const { return log(alpha / sigma); }
};

class ExponentialStep {
public:
  explicit ExponentialStep(LoopBuilder &loop)
      : loop(loop), s(loop.table.b),
        scheduler(Scheduler::get(loop.op.getScheduler(), s)),
        prediction(*loop.op.getPrediction()), now(getLevel(loop.table.step)),
        to(getLevel(loop.table.step + 1)) {}

  StepState build(const StepState &state) {
    Value x = state.latents, held = predict(x);
    auto [ofLatents, ofPrediction] = getFactors();
    SmallVector<std::pair<Value, Quantity>> terms = {{x, ofLatents},
                                                     {held, ofPrediction}};
    if (state.history.empty())
      return {loop.combine(terms)};
    terms.push_back(
        {loop.b.sub(held, state.history.front()), ofPrediction * getReach()});
    return {loop.combine(terms), {held}};
  }

private:
  ForwardLevel getLevel(Quantity step) {
    Quantity t = loop.table.getTime(step);
    return {t,
            {s, scheduler->getAlpha(t.get())},
            {s, scheduler->getSigma(t.get())}};
  }

  /// The noise from a score, and x0 from a flow.
  Value predict(Value x) {
    Value m = loop.callModel(x, now.time);
    if (prediction == Prediction::Score)
      return loop.combine({{m, -now.sigma}});
    if (prediction != Prediction::Flow)
      return m;
    Quantity alphaDot(s, scheduler->getAlphaDot(now.time.get()));
    Quantity sigmaDot(s, scheduler->getSigmaDot(now.time.get()));
    Quantity scale = 1 / (sigmaDot * now.alpha - alphaDot * now.sigma);
    return loop.combine({{x, sigmaDot * scale}, {m, -now.sigma * scale}});
  }

  /// Of the latents and of the prediction.
  std::pair<Quantity, Quantity> getFactors() {
    bool isSde = loop.op.getDenoisingType() == sampler::DenoisingType::Sde;
    if (prediction == Prediction::Epsilon || prediction == Prediction::Score) {
      Quantity kept = to.alpha / now.alpha;
      return {kept, (to.sigma - kept * now.sigma) * (isSde ? 2 : 1)};
    }
    Quantity kept = to.sigma / now.sigma;
    if (isSde)
      kept = square(kept) * now.alpha / to.alpha;
    return {kept, to.alpha - kept * now.alpha};
  }

  /// Half of this step, in lengths of the one before. It is 0 without one, and
  /// where a length is not finite, as on the way to no noise.
  Quantity getReach() {
    Quantity step = loop.table.step, ratio = now.getLogRatio();
    Quantity ahead = to.getLogRatio() - ratio;
    Quantity reach = ahead / (2 * (ratio - getLevel(step - 1).getLogRatio()));
    return select((step > loop.firstStep) & (abs(reach) < HUGE_VAL), reach, 0);
  }

  LoopBuilder &loop;
  /// For the table's scalars.
  graph::GraphBuilder &s;
  std::unique_ptr<Scheduler> scheduler;
  Prediction prediction;
  ForwardLevel now, to;
};
} // namespace

StepState suffuse::buildExponentialStep(LoopBuilder &loop,
                                        const StepState &state) {
  return ExponentialStep(loop).build(state);
}
