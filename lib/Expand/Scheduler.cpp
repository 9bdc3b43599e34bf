//===- Scheduler.cpp - The schedulers' formulas, and their tables ---------===//

#include "lib/Expand/Expand.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace suffuse;

namespace {
class EdmScheduler : public Scheduler {
public:
  EdmScheduler(sampler::EdmAttr attr, graph::GraphBuilder &b)
      : attr(attr), b(b) {}

  Value getAlpha(Value t) override { return b.constant(1, t); }
  Value getSigma(Value t) override { return t; }
  Value getAlphaDot(Value t) override { return b.constant(0, t); }
  Value getSigmaDot(Value t) override { return b.constant(1, t); }

  /// Karras's spacing: even steps in sigma^(1/rho), here relative to sigma_max
  /// so that a small rho cannot overflow.
  Value getTimestep(Value fraction) override {
    auto constant = [&](double value) { return b.constant(value, fraction); };
    double last =
        std::pow(attr.getSigmaMin() / attr.getSigmaMax(), 1 / attr.getRho());
    Value remaining = b.sub(constant(1), fraction);
    Value root = b.add(remaining, b.mul(fraction, constant(last)));
    Value ratio = b.create<math::PowFOp>(root, constant(attr.getRho()));
    return b.mul(ratio, constant(attr.getSigmaMax()));
  }

  Value getSampleTime(Value noise) override {
    Value scaled = b.mul(noise, b.constant(attr.getPStd(), noise));
    return b.create<math::ExpOp>(
        b.add(scaled, b.constant(attr.getPMean(), noise)));
  }

  Value getLossWeight(Value t) override {
    Value one = b.constant(1, t);
    Value data = b.constant(1 / std::pow(attr.getSigmaData(), 2), t);
    return b.add(b.div(one, b.mul(t, t)), data);
  }

private:
  sampler::EdmAttr attr;
  graph::GraphBuilder &b;
};
} // namespace

std::unique_ptr<Scheduler> Scheduler::get(Attribute attr,
                                          graph::GraphBuilder &b) {
  return std::make_unique<EdmScheduler>(cast<sampler::EdmAttr>(attr), b);
}

TableBuilder::TableBuilder(OpBuilder &outer, Location loc, Value times)
    : inner(outer.getContext()), b(inner, loc), source(times.getDefiningOp()) {
  SmallVector<Value> inputs;
  int64_t steps = 0;
  if (auto given = dyn_cast<sampler::GivenTimesOp>(source)) {
    inputs.push_back(graph::GraphBuilder(outer, loc)
                         .cast(given.getValues(), outer.getF64Type()));
    steps = countOf(given.getValues()) - 1;
  } else {
    steps = cast<sampler::TimestepsOp>(source).getSteps();
  }
  table = graph::TableOp::create(outer, loc, steps,
                                 /*resizable=*/inputs.empty(), inputs);

  SmallVector<Type> arguments(2, outer.getI64Type());
  llvm::append_range(arguments, TypeRange(inputs));
  inner.createBlock(&table.getBody(), {}, arguments,
                    SmallVector<Location>(arguments.size(), loc));
  yield = b.create<graph::YieldOp>(ValueRange());
  inner.setInsertionPoint(yield);
}

Value TableBuilder::getTime(int64_t ahead) {
  Region &body = table.getBody();
  Value step = body.getArgument(0), steps = body.getArgument(1);
  Value index = b.create<arith::AddIOp>(step, b.constant(ahead, step));
  auto timesteps = dyn_cast<sampler::TimestepsOp>(source);
  if (!timesteps)
    return b.create<tensor::ExtractOp>(
        body.getArgument(2),
        ValueRange{b.create<arith::IndexCastOp>(inner.getIndexType(), index)});

  // A single step starts at the first time.
  Value one = b.constant(1, step);
  Value intervals =
      b.create<arith::MaxSIOp>(b.create<arith::SubIOp>(steps, one), one);
  Value position = b.cast(index, inner.getF64Type());
  Value fraction = b.div(position, b.cast(intervals, inner.getF64Type()));
  Value time =
      Scheduler::get(timesteps.getScheduler(), b)->getTimestep(fraction);
  Value isEnd = b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, index, steps);
  return b.create<arith::SelectOp>(isEnd, b.constant(0, time), time);
}

int64_t TableBuilder::addColumn(Value value) {
  yield.getValuesMutable().append(value);
  return yield.getNumOperands() - 1;
}

RankedTensorType TableBuilder::getRowType() {
  return RankedTensorType::get(yield.getNumOperands(), inner.getF64Type());
}
