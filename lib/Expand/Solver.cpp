//===- Solver.cpp - The solvers, as one rolled loop -----------------------===//
//
// For a linear-Gaussian scheduler the denoiser is linear in the
// latents x and in the model's prediction m: dx/dt = a(t) * x + b(t) * m. So a
// step needs only a few numbers, which the table computes in f64, and its
// tensor work is the same for every scheduler and every kind of prediction.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"

#include "mlir/Dialect/Math/IR/Math.h"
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
    SmallVector<Value> inits = {op.getLatents()};
    if (op.getStates())
      inits.push_back(b.constant(0, op.getStates()));
    auto loop =
        b.create<graph::LoopOp>(op.getResultTypes(), table.table, inits);
    Block *body = builder.createBlock(&loop.getBody());
    step = table.b.cast(table.table.getBody().getArgument(0),
                        builder.getF64Type());
    int64_t stepColumn = table.addColumn(step);
    row = body->addArgument(table.getRowType(), b.loc);
    Value latents = body->addArgument(inits[0].getType(), b.loc);
    SmallVector<Value> next = {b.cast(buildStep(latents), elementOf(latents))};
    if (op.getStates())
      next.push_back(
          keep(next[0], body->addArgument(inits[1].getType(), b.loc)));
    b.create<graph::YieldOp>(next);
    op.replaceAllUsesWith(loop.getResults());
    op.erase();
    return {loop, stepColumn};
  }

private:
  Value buildStep(Value latents) {
    auto solver = sampler::Solver::get(op.getSolver());
    Value x = b.widen(latents);
    Value t = table.getTime(0), end = table.getTime(1);
    if (solver.churn && solver.churn->gamma > 0)
      std::tie(x, t) = buildChurn(*solver.churn, x, t);
    Value h = table.b.sub(end, t);
    Value slope = getSlope(x, t);
    if (!solver.secondCall)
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
    Value reach = fractionOfStep(*solver.secondCall);
    Value ahead =
        getSlope(b.add(x, scale(slope, reach)), table.b.add(t, reach));
    double share = 1 / (2 * *solver.secondCall);
    Value first = scale(slope, fractionOfStep(1 - share));
    Value second = scale(ahead, fractionOfStep(share));
    b.create<graph::YieldOp>(b.add(x, b.add(first, second)));

    builder.createBlock(&branch.getElseBody());
    b.create<graph::YieldOp>(b.add(x, scale(slope, h)));
    return branch.getResult(0);
  }

  /// Takes `x` back to an earlier time. Outside the window, neither changes.
  std::pair<Value, Value> buildChurn(const sampler::Churn &churn, Value x,
                                     Value t) {
    using Predicate = arith::CmpFPredicate;
    graph::GraphBuilder &s = table.b;
    auto is = [&](Value value, Predicate predicate, double bound) -> Value {
      return s.create<arith::CmpFOp>(predicate, value, s.constant(bound, t));
    };
    Value level = churn.isInSigma ? scheduler->getSigma(t) : t;
    Value isActive = is(level, Predicate::OGE, churn.low);
    isActive = s.create<arith::AndIOp>(isActive,
                                       is(level, Predicate::OLE, churn.high));
    Value raised = s.mul(level, s.constant(1 + churn.gamma, t));
    Value earlier =
        churn.isInSigma ? scheduler->getSigmaInverse(raised) : raised;

    auto [from, to] = churn.addsVarianceOfLevel ? std::pair(level, raised)
                                                : std::pair(t, earlier);
    Value zero = s.constant(0, t), sum = s.add(to, from);
    Value variance =
        s.create<arith::MaximumFOp>(s.mul(s.sub(to, from), sum), zero);
    // This factor is g^2 / (2 * t).
    if (churn.isInSigma)
      variance =
          s.mul(variance, s.div(s.mul(level, scheduler->getNoiseRate(t)), t));
    Value deviation = s.create<math::SqrtOp>(variance);
    deviation = s.mul(deviation, s.constant(churn.noise, t));
    Value isNoisy = s.create<arith::AndIOp>(isActive, is(t, Predicate::ONE, 0));
    deviation = s.create<arith::SelectOp>(isNoisy, deviation, zero);
    return {b.add(x, scale(getNoise(x), deviation)),
            s.create<arith::SelectOp>(isActive, earlier, t)};
  }

  Value getNoise(Value like) {
    if (!op.getNoise())
      return b.create<sampler::NoiseOp>(like.getType(),
                                        graph::Distribution::Normal);
    Value index = b.cast(read(step), builder.getI64Type());
    return b.widen(b.create<graph::GatherOp>(op.getLatents().getType(),
                                             op.getNoise(), index, 0));
  }

  /// `states`, with `x` in this step's place if it has one.
  Value keep(Value x, Value states) {
    ArrayRef<int64_t> shape = shapeOf(states);
    Value kept = buildVector(b, llvm::to_vector_of<double>(op.getKeptSteps()));
    Value now = read(step, kept);
    Value isNow = b.spread(
        b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, kept, now), shape);
    return b.create<arith::SelectOp>(
        isNow, b.broadcast(x, shape, dimRange(1, std::ssize(shape))), states);
  }

  /// dx/dt, at the table's scalar `t`.
  Value getSlope(Value x, Value t) {
    auto [ofLatents, ofModel] =
        scheduler->getSlope(t, op.getPrediction(), op.getDenoisingType());
    Value predicted = scale(b.widen(callModel(x, t)), ofModel);
    return b.add(scale(x, ofLatents), predicted);
  }

  Value callModel(Value x, Value t) {
    Block &model = op.getBody().front();
    IRMapping values;
    values.map(model.getArgument(0), b.cast(x, elementOf(op.getLatents())));
    values.map(model.getArgument(1), read(t, model.getArgument(1)));
    for (Operation &inner : model.without_terminator())
      builder.clone(inner, values);
    return values.lookupOrDefault(model.getTerminator()->getOperand(0));
  }

  /// The table's `scalar`, as a tensor of one f64.
  Value read(Value scalar) {
    int64_t column = table.addColumn(scalar);
    row.setType(table.getRowType());
    return b.take(row, 0, column);
  }

  /// The same, with the type of `like`.
  Value read(Value scalar, Value like) {
    return b.spread(b.cast(read(scalar), elementOf(like)), shapeOf(like));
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
  /// The step's index, as a scalar of the table.
  Value step;
};
} // namespace

std::pair<graph::LoopOp, int64_t> suffuse::expandLoop(sampler::LoopOp op) {
  return LoopBuilder(op).build();
}
