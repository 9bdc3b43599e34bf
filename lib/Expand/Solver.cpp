//===- Solver.cpp - The solvers, as one rolled loop -----------------------===//
//
// For a linear-Gaussian scheduler the ODE's right-hand side is linear in the
// latents x and in the model's prediction m: dx/dt = a(t) * x + b(t) * m. So a
// step needs only a few numbers, which the table computes in f64, and its
// tensor work is the same for every scheduler and every kind of prediction.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"

#include "mlir/IR/IRMapping.h"

using namespace suffuse;

namespace {
class LoopBuilder {
public:
  explicit LoopBuilder(sampler::LoopOp op)
      : op(op), builder(op), b(builder, op.getLoc()),
        table(builder, op.getLoc(), op.getTimes()),
        scheduler(Scheduler::get(op.getScheduler(), table.b)) {}

  std::pair<graph::LoopOp, int64_t> build() {
    auto loop = b.create<graph::LoopOp>(op.getType(), table.table,
                                        ValueRange(op.getLatents()));
    Block *body = builder.createBlock(&loop.getBody());
    int64_t stepColumn = table.addColumn(table.b.cast(
        table.table.getBody().getArgument(0), builder.getF64Type()));
    row = body->addArgument(table.getRowType(), b.loc);
    Value next = buildStep(body->addArgument(op.getType(), b.loc));
    b.create<graph::YieldOp>(b.cast(next, elementOf(op)));
    op.replaceAllUsesWith(loop.getResult(0));
    op.erase();
    return {loop, stepColumn};
  }

private:
  Value buildStep(Value latents) {
    Value x = b.widen(latents);
    Value t = table.getTime(0), end = table.getTime(1);
    Value h = table.b.sub(end, t);
    Value slope = getSlope(x, t);
    auto heun = dyn_cast<sampler::HeunAttr>(op.getSolver());
    if (!heun)
      return b.add(x, scale(slope, h));

    // A schedule ends at 0. Given times may, but the report cannot know.
    int64_t eulerSteps = table.table.getResizable() ? 1 : 0;
    auto branch =
        b.create<graph::IfOp>(x.getType(), table.addColumn(end), eulerSteps);
    OpBuilder::InsertionGuard guard(builder);
    builder.createBlock(&branch.getThenBody());
    auto fractionOfStep = [&](double fraction) {
      return table.b.mul(h, table.b.constant(fraction, h));
    };
    Value reach = fractionOfStep(heun.getAlpha());
    Value ahead =
        getSlope(b.add(x, scale(slope, reach)), table.b.add(t, reach));
    double share = 1 / (2 * heun.getAlpha());
    Value first = scale(slope, fractionOfStep(1 - share));
    Value second = scale(ahead, fractionOfStep(share));
    b.create<graph::YieldOp>(b.add(x, b.add(first, second)));

    builder.createBlock(&branch.getElseBody());
    b.create<graph::YieldOp>(b.add(x, scale(slope, h)));
    return branch.getResult(0);
  }

  /// dx/dt = f - g^2 * score / 2, at the table's scalar `t`.
  Value getSlope(Value x, Value t) {
    graph::GraphBuilder &s = table.b;
    Value alpha = scheduler->getAlpha(t), sigma = scheduler->getSigma(t);
    Value drift = s.div(scheduler->getAlphaDot(t), alpha);
    // In terms of the noise, dx/dt = drift * x + ofNoise * epsilon.
    Value sigmaDot = scheduler->getSigmaDot(t);
    Value ofNoise = s.sub(sigmaDot, s.mul(drift, sigma));
    Value ofLatents = drift, ofModel = ofNoise;
    if (op.getPrediction() == sampler::Prediction::X0) {
      Value perSigma = s.div(ofNoise, sigma);
      ofLatents = s.add(drift, perSigma);
      ofModel = s.create<arith::NegFOp>(s.mul(perSigma, alpha));
    } else if (op.getPrediction() == sampler::Prediction::Score) {
      ofModel = s.create<arith::NegFOp>(s.mul(ofNoise, sigma));
    }
    Value predicted = scale(b.widen(callModel(x, t)), ofModel);
    return b.add(scale(x, ofLatents), predicted);
  }

  Value callModel(Value x, Value t) {
    Block &model = op.getBody().front();
    IRMapping values;
    values.map(model.getArgument(0), b.cast(x, elementOf(op)));
    values.map(model.getArgument(1), read(t, model.getArgument(1)));
    for (Operation &inner : model.without_terminator())
      builder.clone(inner, values);
    return values.lookupOrDefault(model.getTerminator()->getOperand(0));
  }

  /// The table's `scalar`, as a tensor with the type of `like`.
  Value read(Value scalar, Value like) {
    int64_t column = table.addColumn(scalar);
    row.setType(table.getRowType());
    Value element = b.cast(b.take(row, 0, column), elementOf(like));
    return b.spread(element, shapeOf(like));
  }

  Value scale(Value tensor, Value scalar) {
    return b.mul(tensor, read(scalar, tensor));
  }

  sampler::LoopOp op;
  OpBuilder builder;
  graph::GraphBuilder b;
  TableBuilder table;
  std::unique_ptr<Scheduler> scheduler;
  Value row;
};
} // namespace

std::pair<graph::LoopOp, int64_t> suffuse::expandLoop(sampler::LoopOp op) {
  return LoopBuilder(op).build();
}
