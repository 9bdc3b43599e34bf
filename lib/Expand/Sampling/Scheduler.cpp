//===- Scheduler.cpp - The schedulers' formulas ---------------------------===//

#include "lib/Expand/Sampling/Scheduler.h"
#include "lib/Expand/Sampling/Table.h"

using namespace suffuse;
using graph::Distribution;

/// Each candidate for a chi-squared draw is accepted with probability over
/// 0.95, so all are refused less than once in 10^10 draws.
static constexpr int64_t chi2Candidates = 8;

Value Scheduler::getDrift(Value t) {
  Value alphaDot = getAlphaDot(t);
  return b.div(alphaDot, getAlpha(t));
}

Value Scheduler::getNoiseRate(Value t) {
  Value sigmaDot = getSigmaDot(t), drift = getDrift(t);
  return b.sub(sigmaDot, b.mul(drift, getSigma(t)));
}

std::pair<Value, Value> Scheduler::getSlope(Value t,
                                            sampler::Prediction prediction,
                                            sampler::DenoisingType type) {
  if (prediction == sampler::Prediction::Flow) {
    if (type == sampler::DenoisingType::Ode)
      return {b.constant(0, t), b.constant(1, t)};
    return {b.create<arith::NegFOp>(getDrift(t)), b.constant(2, t)};
  }
  // In terms of the noise, dx/dt = drift * x + ofNoise * epsilon.
  Value drift = getDrift(t), ofNoise = getNoiseRate(t);
  if (type == sampler::DenoisingType::Sde)
    ofNoise = b.add(ofNoise, ofNoise);
  if (prediction == sampler::Prediction::Epsilon)
    return {drift, ofNoise};
  if (prediction == sampler::Prediction::Score)
    return {drift, b.create<arith::NegFOp>(b.mul(ofNoise, getSigma(t)))};
  Value perSigma = b.div(ofNoise, getSigma(t));
  return {b.add(drift, perSigma),
          b.create<arith::NegFOp>(b.mul(perSigma, getAlpha(t)))};
}

namespace {
/// Shorthand for formulas whose parameters are known now.
class Formulas : public Scheduler {
public:
  explicit Formulas(graph::GraphBuilder &b) : Scheduler(b) {}

protected:
  Value times(Value x, double k) { return b.mul(x, b.constant(k, x)); }
  Value plus(Value x, double k) { return b.add(x, b.constant(k, x)); }
  Value over(double k, Value x) { return b.div(b.constant(k, x), x); }
  Value square(Value x) { return b.mul(x, x); }
  Value sqrt(Value x) { return b.create<math::SqrtOp>(x); }
  /// from * (to / from)^fraction.
  Value geo(double from, double to, Value fraction) {
    Value exponent = times(fraction, std::log(to) - std::log(from));
    return times(b.create<math::ExpOp>(exponent), from);
  }
};

/// sigma = t, and unless it is overridden alpha = 1.
class TimeIsSigma : public Formulas {
public:
  using Formulas::Formulas;

  Value getAlpha(Value t) override { return b.constant(1, t); }
  Value getSigma(Value t) override { return t; }
  Value getAlphaDot(Value t) override { return b.constant(0, t); }
  Value getSigmaDot(Value t) override { return b.constant(1, t); }
  Value getSigmaInverse(Value level) override { return level; }
};

/// What the three EDMs share.
template <typename Attr>
class Karras : public TimeIsSigma {
public:
  Karras(Attr attr, graph::GraphBuilder &b) : TimeIsSigma(b), attr(attr) {}

  /// Even steps in sigma^(1/rho), here relative to sigma_max so that a small
  /// rho cannot overflow.
  Value getTimestep(Spacing lin) override {
    Value root = lin(1, std::pow(attr.getSigmaMin() / attr.getSigmaMax(),
                                 1 / attr.getRho()));
    return times(b.create<math::PowFOp>(root, b.constant(attr.getRho(), root)),
                 attr.getSigmaMax());
  }

  Value getLossWeight(Value t) override {
    Value ofNoise = over(1 / getNoiseVariance(), square(t));
    sampler::PerChannel data = attr.getSigmaData();
    auto ofData = llvm::map_to_vector(
        data.values, [](double sigma) { return 1 / (sigma * sigma); });
    if (!data.isList)
      return plus(ofNoise, ofData.front());
    Dims shape = {countOf(t), std::ssize(ofData)};
    Value channels = b.cast(buildVector(b, ofData), elementOf(t));
    Value samples = b.spread(ofNoise, shape);
    return b.add(samples, b.broadcast(channels, shape, 1));
  }

protected:
  virtual double getNoiseVariance() { return 1; }

  Attr attr;
};

template <typename Attr>
class Edm : public Karras<Attr> {
public:
  using Karras<Attr>::Karras;

  Value drawForTime(Scheduler::Draw draw) override {
    return draw(Distribution::Normal);
  }
  Value getSampleTime(Value noise) override {
    Value scaled = this->times(noise, this->attr.getPStd());
    return this->b.template create<math::ExpOp>(
        this->plus(scaled, this->attr.getPMean()));
  }
};

class EdmLogUniform : public Karras<sampler::EdmLogUniformAttr> {
public:
  using Karras::Karras;

  Value getSampleTime(Value uniform) override {
    return geo(attr.getSigmaMin(), attr.getSigmaMax(), uniform);
  }
};

class StudentTEdm : public Edm<sampler::StudentTEdmAttr> {
public:
  using Edm::Edm;

  Value getNoiseScale(Value t, Value chi2, ShapedDraw draw) override {
    if (!chi2)
      chi2 = drawChi2(countOf(t), draw);
    return b.mul(t, sqrt(over(attr.getNu(), b.cast(chi2, elementOf(t)))));
  }

private:
  double getNoiseVariance() override {
    return attr.getNu() / (attr.getNu() - 2);
  }

  /// Twice a gamma draw, by Marsaglia and Tsang's rejection method. A kernel
  /// cannot loop, so it takes the first accepted of a fixed row of candidates.
  Value drawChi2(int64_t samples, ShapedDraw draw) {
    Dims shape = {samples, chi2Candidates};
    Type f64 = b.builder.getF64Type();
    Value x = b.cast(draw(Distribution::Normal, shape), f64);
    Value u = b.cast(draw(Distribution::Uniform, shape), f64);
    double d = attr.getNu() / 2 - 1.0 / 3;
    Value root = plus(times(x, 1 / std::sqrt(9 * d)), 1);
    Value v = b.mul(root, square(root));
    Value excess = plus(v, -1);
    // Where v is negative the bound is NaN, and the candidate is refused.
    Value bound = times(b.sub(b.create<math::LogOp>(v), excess), d);
    bound = b.add(bound, times(square(x), 0.5));
    Value isAccepted = b.create<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                               b.create<math::LogOp>(u), bound);

    Value place = b.cast(b.iota(shape, {0, 1}), f64);
    Value places = b.create<arith::SelectOp>(isAccepted, place,
                                             b.constant(chi2Candidates, place));
    Value first = b.spread(b.reduce(graph::Reduction::Min, places, 1), shape);
    Value isFirst =
        b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, place, first);
    Value chosen = b.create<arith::SelectOp>(isFirst, excess, b.constant(0, v));
    return times(plus(b.reduce(graph::Reduction::Sum, chosen, 1), 1), 2 * d);
  }
};

class Iddpm : public TimeIsSigma {
public:
  Iddpm(sampler::IddpmAttr attr, graph::GraphBuilder &b)
      : TimeIsSigma(b), ladder(attr.getLadder()) {}

  Value getTimestep(Spacing lin) override {
    return lookUp(b, ladder,
                  b.create<math::RoundEvenOp>(lin(0, ladder.size() - 1)));
  }
  /// In f64 the product is exact, and so stays below the ladder's length.
  Value drawForTime(Draw draw) override {
    Value uniform = b.cast(draw(Distribution::Uniform), b.builder.getF64Type());
    return b.create<math::FloorOp>(times(uniform, ladder.size()));
  }
  Value getSampleTime(Value index) override { return lookUp(b, ladder, index); }
  Value getLossWeight(Value t) override { return over(1, square(t)); }

private:
  SmallVector<double> ladder;
};

class Ve : public Formulas {
public:
  Ve(sampler::VeAttr attr, graph::GraphBuilder &b) : Formulas(b), attr(attr) {}

  Value getAlpha(Value t) override { return b.constant(1, t); }
  Value getSigma(Value t) override { return sqrt(t); }
  Value getAlphaDot(Value t) override { return b.constant(0, t); }
  Value getSigmaDot(Value t) override { return over(0.5, sqrt(t)); }
  Value getSigmaInverse(Value level) override { return square(level); }
  Value getTimestep(Spacing lin) override {
    return square(geo(attr.getSigmaMax(), attr.getSigmaMin(), lin(0, 1)));
  }
  Value getSampleTime(Value uniform) override {
    return square(geo(attr.getSigmaMin(), attr.getSigmaMax(), uniform));
  }
  Value getLossWeight(Value t) override { return over(1, t); }

private:
  sampler::VeAttr attr;
};

class Vp : public Formulas {
public:
  Vp(sampler::VpAttr attr, graph::GraphBuilder &b) : Formulas(b), attr(attr) {}

  Value getAlpha(Value t) override {
    return b.create<math::ExpOp>(times(integrateBeta(t), -0.5));
  }
  /// 1 - alpha^2 would cancel near t = 0.
  Value getSigma(Value t) override {
    Value exponent = times(integrateBeta(t), -1);
    return sqrt(times(b.create<math::ExpM1Op>(exponent), -1));
  }
  Value getAlphaDot(Value t) override {
    Value beta = plus(times(t, attr.getBetaD()), attr.getBetaMin());
    return times(b.mul(getAlpha(t), beta), -0.5);
  }
  Value getSigmaDot(Value t) override {
    Value alpha = getAlpha(t);
    Value product = times(b.mul(alpha, getAlphaDot(t)), -1);
    return b.div(product, getSigma(t));
  }
  Value getSigmaInverse(Value level) override {
    double low = attr.getBetaMin(), rise = attr.getBetaD();
    Value log = b.create<math::Log1pOp>(plus(times(square(level), -1), 1e-8));
    Value radicand = plus(times(log, -2 * rise), low * low);
    Value beta =
        sqrt(b.create<arith::MaximumFOp>(radicand, b.constant(0, level)));
    return times(plus(beta, -low), 1 / rise);
  }
  Value getTimestep(Spacing lin) override {
    return lin(attr.getTMax(), attr.getEpsilonS());
  }
  Value getSampleTime(Value uniform) override {
    return plus(times(uniform, attr.getTMax() - attr.getEpsilonS()),
                attr.getEpsilonS());
  }
  Value getLossWeight(Value t) override {
    Value alpha = getAlpha(t);
    return square(b.div(alpha, getSigma(t)));
  }

private:
  Value integrateBeta(Value t) {
    return b.mul(t, plus(times(t, attr.getBetaD() / 2), attr.getBetaMin()));
  }

  sampler::VpAttr attr;
};

class RectifiedFlow : public TimeIsSigma {
public:
  RectifiedFlow(sampler::RectifiedFlowAttr attr, graph::GraphBuilder &b)
      : TimeIsSigma(b), attr(attr) {}

  Value getAlpha(Value t) override { return b.sub(b.constant(1, t), t); }
  Value getAlphaDot(Value t) override { return b.constant(-1, t); }
  Value getTimestep(Spacing lin) override { return lin(attr.getTMax(), 0); }
  bool spacesFinalZero() override { return true; }
  Value getSampleTime(Value uniform) override {
    return plus(times(uniform, attr.getTMax() - attr.getTMin()),
                attr.getTMin());
  }
  Value getLossWeight(Value t) override { return b.constant(1, t); }

private:
  sampler::RectifiedFlowAttr attr;
};

class Custom : public Scheduler {
public:
  Custom(sampler::CustomAttr attr, graph::GraphBuilder &b)
      : Scheduler(b), attr(attr) {}

  Value getAlpha(Value t) override { return apply(attr.getAlpha(), t); }
  Value getSigma(Value t) override { return apply(attr.getSigma(), t); }
  Value getAlphaDot(Value t) override { return apply(attr.getAlphaDot(), t); }
  Value getSigmaDot(Value t) override { return apply(attr.getSigmaDot(), t); }
  Value getSigmaInverse(Value level) override {
    return apply(attr.getSigmaInv(), level);
  }
  Value getTimestep(Spacing lin) override {
    return apply(attr.getTimesteps(), lin(0, 1));
  }
  Value getSampleTime(Value uniform) override {
    return apply(attr.getSampleTime(), uniform);
  }
  Value getLossWeight(Value t) override {
    return apply(attr.getLossWeight(), t);
  }

private:
  Value apply(FlatSymbolRefAttr name, Value x) {
    return applyFormula(b, name, x);
  }

  sampler::CustomAttr attr;
};
} // namespace

/// The case of a switch that makes a `Class` from an `Attr`.
template <typename Attr, typename Class>
static auto make(graph::GraphBuilder &b) {
  return [&b](Attr attr) { return std::make_unique<Class>(attr, b); };
}

std::unique_ptr<Scheduler> Scheduler::get(Attribute attr,
                                          graph::GraphBuilder &b) {
  using namespace sampler;
  return TypeSwitch<Attribute, std::unique_ptr<Scheduler>>(attr)
      .Case(make<EdmAttr, Edm<EdmAttr>>(b))
      .Case(make<EdmLogUniformAttr, EdmLogUniform>(b))
      .Case(make<StudentTEdmAttr, StudentTEdm>(b))
      .Case(make<IddpmAttr, Iddpm>(b))
      .Case(make<VeAttr, Ve>(b))
      .Case(make<VpAttr, Vp>(b))
      .Case(make<RectifiedFlowAttr, RectifiedFlow>(b))
      .Case(make<CustomAttr, Custom>(b));
}
