//===- Table.cpp - The times of a loop, as a table of coefficients --------===//

#include "lib/Expand/Expand.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace suffuse;

static Value extract(graph::GraphBuilder &b, Value vector, Value index) {
  Value at = b.create<arith::IndexCastOp>(b.builder.getIndexType(), index);
  return b.create<tensor::ExtractOp>(vector, ValueRange(at));
}

Value suffuse::buildVector(graph::GraphBuilder &b, ArrayRef<double> values) {
  auto type = RankedTensorType::get(std::ssize(values), b.builder.getF64Type());
  return b.create<arith::ConstantOp>(DenseElementsAttr::get(type, values));
}

Value suffuse::lookUp(graph::GraphBuilder &b, ArrayRef<double> values,
                      Value index) {
  Value at = b.cast(index, b.builder.getI64Type());
  if (auto type = dyn_cast<RankedTensorType>(index.getType()))
    return b.create<graph::GatherOp>(type.clone(b.builder.getF64Type()),
                                     buildVector(b, values), at, 0);

  // A table sees nothing but its inputs.
  auto table = cast<graph::TableOp>(b.builder.getBlock()->getParentOp());
  OpBuilder builder(table);
  graph::GraphBuilder outer(builder, b.loc);
  Value input = buildVector(outer, values);
  table.getInputsMutable().append(input);
  return extract(b, table.getBody().addArgument(input.getType(), b.loc), at);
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
    return extract(b, body.getArgument(2), index);

  // A single step starts at the first time.
  Value one = b.constant(1, step);
  Value intervals =
      b.create<arith::MaxSIOp>(b.create<arith::SubIOp>(steps, one), one);
  Value isLast =
      b.create<arith::CmpIOp>(arith::CmpIPredicate::sge, index, intervals);
  Value position = b.cast(index, inner.getF64Type());
  Value count = b.cast(intervals, inner.getF64Type());
  // The order of operations decides ties where a scheduler rounds the result.
  auto lin = [&](double first, double last) -> Value {
    Value stride = b.div(b.constant(last - first, count), count);
    Value offset = b.mul(position, stride);
    Value point = b.add(offset, b.constant(first, count));
    return b.create<arith::SelectOp>(isLast, b.constant(last, count), point);
  };
  Value time = Scheduler::get(timesteps.getScheduler(), b)->getTimestep(lin);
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
