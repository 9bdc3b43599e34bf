//===- FlowStep.cpp - One step of a flow, with its log-probability --------===//
//
// Both types of step are Gaussian, with the mean A * x + C * v. They differ
// only in a few numbers for each sample, which are worked out in f64.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace suffuse;
using Predicate = arith::CmpFPredicate;

namespace {
/// An element's log-probability is offset - weight * (y - mean)^2.
struct Transition {
  Value diffusion, ofSample, ofVelocity, noiseScale, weight, offset;
};

class FlowBuilder {
public:
  explicit FlowBuilder(sampler::FlowStepOp op)
      : op(op), builder(op), b(builder, op.getLoc()), f32(builder.getF32Type()),
        f64(builder.getF64Type()) {}

  void build() {
    findSigmas();
    TypeSwitch<Attribute>(op.getSdeType())
        .Case<sampler::FlowSdeAttr, sampler::FlowCpsAttr>([&](auto attr) {
          buildStep(getTransition(attr), attr.getDeterministic());
        });
    op.erase();
  }

private:
  /// An unknown timestep has an index past the end, where a gather gives NaN.
  void findSigmas() {
    int64_t batch = shapeOf(op.getSample())[0];
    Dims shape = {batch, countOf(op.getTimesteps())};
    Value wanted = b.spread(b.cast(op.getTimestep(), f64), shape);
    Value known = b.broadcast(b.cast(op.getTimesteps(), f64), shape, 1);
    Value place = b.cast(b.iota(shape, {0, 1}), f64);
    double nowhere = shape[1] + 1;
    auto keepIf = [&](Value condition, Value places) {
      return select(condition, places, b.constant(nowhere, places));
    };
    Value matches = keepIf(compare(wanted, Predicate::OEQ, known), place);
    Value first = b.reduce(graph::Reduction::Min, matches, 1);
    Value isLater = compare(matches, Predicate::OGT, b.spread(first, shape));
    Value second = b.reduce(graph::Reduction::Min, keepIf(isLater, matches), 1);
    Value index =
        select(compare(second, Predicate::OLT, b.constant(nowhere, second)),
               second, first);

    Value sigmas = b.cast(op.getSigmas(), f64);
    auto getSigma = [&](Value at) -> Value {
      return b.create<graph::GatherOp>(index.getType(), sigmas,
                                       b.cast(at, builder.getI64Type()), 0);
    };
    sigma = getSigma(index);
    next = getSigma(b.add(index, constant(1)));
    next = select(compare(next, Predicate::OLE, sigma), next, constant(NAN));
    sigmaMax = b.take(sigmas, 0, 1);
    dt = b.sub(next, sigma);
    rootDt = sqrt(b.sub(sigma, next));
  }

  Transition getTransition(sampler::FlowSdeAttr attr) {
    Value one = constant(1), zero = constant(0), rest = b.sub(one, sigma);
    Value isFirst = compare(sigma, Predicate::OEQ, one);
    Value below = select(isFirst, b.spread(sigmaMax, shapeOf(sigma)), sigma);
    Value g = sqrt(b.div(sigma, b.sub(one, below)));
    g = b.mul(g, constant(attr.getNoiseLevel()));
    if (attr.getDiffusionClip())
      g = b.create<arith::MinimumFOp>(
          g, b.div(constant(attr.getDiffusionClipValue()), rootDt));
    Value pull = b.div(square(g), twice(sigma));
    Value scale = b.mul(g, rootDt);
    Value isCertain = compare(scale, Predicate::OEQ, zero);
    Value peak =
        b.div(constant(std::numbers::inv_sqrtpi / std::numbers::sqrt2), scale);
    return {.diffusion = g,
            .ofSample = b.add(one, b.mul(pull, dt)),
            .ofVelocity = b.mul(b.add(one, b.mul(pull, rest)), dt),
            .noiseScale = scale,
            .weight = select(isCertain, zero, b.div(one, twice(square(scale)))),
            .offset = select(isCertain, zero, b.create<math::LogOp>(peak))};
  }

  Transition getTransition(sampler::FlowCpsAttr attr) {
    double angle = attr.getNoiseLevel() * std::numbers::pi / 2;
    Value one = constant(1), signal = b.sub(one, next);
    Value g = b.mul(next, constant(std::sin(angle)));
    Value kept = b.mul(next, constant(std::abs(std::cos(angle))));
    Value ofKept = b.mul(kept, b.sub(one, sigma));
    return {.diffusion = g,
            .ofSample = b.add(signal, kept),
            .ofVelocity = b.sub(ofKept, b.mul(sigma, signal)),
            .noiseScale = g,
            .weight = one,
            .offset = constant(0)};
  }

  void buildStep(const Transition &step, bool isDeterministic) {
    Value x = b.cast(op.getSample(), f32), v = b.cast(op.getModelOutput(), f32);
    Value mean = scale(x, step.ofSample);
    mean = b.add(mean, scale(v, step.ofVelocity));
    Value y;
    if (isDeterministic)
      y = b.add(x, scale(v, dt));
    else if (op.getGiven())
      y = b.cast(op.getGiven(), f32);
    else
      y = b.add(mean, scale(getNoise(x), step.noiseScale));

    // Scoring the rounded y gives the same result when y is scored again.
    Value distance = b.sub(y, mean);
    Value total = b.reduce(graph::Reduction::Sum, square(b.cast(distance, f64)),
                           dimRange(1, rankOf(x)));
    int64_t elements = countOf(x) / countOf(sigma);
    Value weight = b.div(step.weight, constant(elements));
    Value logProb = b.sub(step.offset, b.mul(weight, total));
    Value gradient = scale(distance, b.mul(twice(weight), step.ofVelocity));

    Value results[] = {y,      logProb, mean,     step.diffusion,
                       rootDt, sigma,   sigmaMax, gradient};
    for (auto [old, value] : llvm::zip_equal(op.getResults(), results))
      old.replaceAllUsesWith(b.reshape(b.cast(value, f32), shapeOf(old)));
  }

  Value getNoise(Value like) {
    if (op.getNoise())
      return b.cast(op.getNoise(), f32);
    return b.create<sampler::NoiseOp>(like.getType(),
                                      graph::Distribution::Normal);
  }

  Value scale(Value tensor, Value factors) {
    return b.mul(tensor, b.spread(b.cast(factors, f32), shapeOf(tensor)));
  }
  Value constant(double value) { return b.constant(value, sigma); }
  Value twice(Value x) { return b.add(x, x); }
  Value square(Value x) { return b.mul(x, x); }
  Value sqrt(Value x) { return b.create<math::SqrtOp>(x); }
  Value compare(Value x, Predicate predicate, Value y) {
    return b.create<arith::CmpFOp>(predicate, x, y);
  }
  Value select(Value condition, Value x, Value y) {
    return b.create<arith::SelectOp>(condition, x, y);
  }

  sampler::FlowStepOp op;
  OpBuilder builder;
  graph::GraphBuilder b;
  Type f32, f64;
  /// For each sample. `next` is NaN where the sigmas rise.
  Value sigma, next, dt, rootDt;
  Value sigmaMax;
};
} // namespace

void suffuse::expandFlowStep(sampler::FlowStepOp op) {
  FlowBuilder(op).build();
}
