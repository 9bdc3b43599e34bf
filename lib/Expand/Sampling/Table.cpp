//===- Table.cpp - The times of a loop, as a table of coefficients --------===//

#include "lib/Expand/Sampling/Table.h"
#include "dialects/Graph/TableRows.h"
#include "lib/Expand/Sampling/Scheduler.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <fmt/format.h>

using namespace suffuse;

static DenseElementsAttr getVectorAttr(Builder builder,
                                       ArrayRef<double> values) {
  return DenseElementsAttr::get(
      RankedTensorType::get(std::ssize(values), builder.getF64Type()), values);
}

Value suffuse::buildVector(graph::GraphBuilder &b, ArrayRef<double> values) {
  return b.create<arith::ConstantOp>(getVectorAttr(b.builder, values));
}

/// A table sees nothing but its inputs, and reads them unchecked.
static Quantity extract(graph::GraphBuilder &b, graph::TableOp table,
                        Value input, Quantity index) {
  size_t place =
      llvm::find(table.getInputs(), input) - table.getInputs().begin();
  if (place == table.getInputs().size()) {
    table.getInputsMutable().append(input);
    table.getBody().addArgument(input.getType(), b.loc);
  }
  SmallVector<Value> at;
  if (rankOf(input) > 0)
    at.push_back(b.create<arith::IndexCastOp>(
        b.builder.getIndexType(),
        b.cast(clamp(index, 0, countOf(input) - 1).get(),
               b.builder.getI64Type())));
  Value entry =
      b.create<tensor::ExtractOp>(table.getBody().getArgument(2 + place), at);
  return {b, entry};
}

Value suffuse::lookUp(graph::GraphBuilder &b, ArrayRef<double> values,
                      Value index) {
  if (auto type = dyn_cast<RankedTensorType>(index.getType())) {
    Value at = b.cast(index, b.builder.getI64Type());
    return b.create<graph::GatherOp>(type.clone(b.builder.getF64Type()),
                                     buildVector(b, values), at, 0);
  }
  auto table = cast<graph::TableOp>(b.builder.getBlock()->getParentOp());
  OpBuilder outer(table);
  DenseElementsAttr vector = getVectorAttr(outer, values);
  auto known = llvm::find_if(table.getInputs(), [&](Value input) {
    auto constant = input.getDefiningOp<arith::ConstantOp>();
    return constant && constant.getValue() == vector;
  });
  Value input = known == table.getInputs().end()
                    ? arith::ConstantOp::create(outer, b.loc, vector)
                    : *known;
  return extract(b, table, input, {b, index}).get();
}

TableBuilder::TableBuilder(OpBuilder &outer, Location loc, int64_t rows,
                           bool isResizable)
    : table(
          graph::TableOp::create(outer, loc, rows, isResizable, ValueRange())),
      inner(outer.getContext()), b(inner, loc) {
  Type i64 = outer.getI64Type();
  Block *body = inner.createBlock(&table.getBody(), {}, {i64, i64}, {loc, loc});
  step = row = {b, b.cast(body->getArgument(0), outer.getF64Type())};
  steps = this->rows = {b, b.cast(body->getArgument(1), outer.getF64Type())};
  yield = b.create<graph::YieldOp>(ValueRange());
  inner.setInsertionPoint(yield);
}

static bool isResizable(Value times) {
  auto timesteps = times.getDefiningOp<sampler::TimestepsOp>();
  return timesteps && !timesteps.getSigmas();
}

TableBuilder::TableBuilder(OpBuilder &outer, Location loc, Value times)
    : TableBuilder(outer, loc, *sampler::countSteps(times),
                   isResizable(times)) {
  source = times.getDefiningOp();
  auto tabulated = dyn_cast<sampler::TabulatedTimesOp>(source);
  if (!tabulated)
    return;
  sampler::TabulatedAttr scheduler = tabulated.getScheduler();
  int64_t order = scheduler.getOrder(), extra = scheduler.getExtraCalls();
  table.setSteps(scheduler.countCalls(tabulated.getSteps()));
  table.setResizable(true);
  graph::TableRows{order, extra}.attachTo(table);
  step = floor(row / order);
  steps = (rows - extra) / order;
}

Quantity TableBuilder::getTime(Quantity index) {
  auto timesteps = dyn_cast<sampler::TimestepsOp>(source);
  if (!timesteps)
    return import(source->getOperand(0), index);
  auto scheduler = Scheduler::get(timesteps.getScheduler(), b);
  Quantity points = scheduler->spacesFinalZero() ? steps + 1 : steps;
  Value time = scheduler->getTimestep([&](double first, double last) {
    return linspace(first, last, points, index).get();
  });
  return select(index >= steps, 0, Quantity(b, time));
}

Quantity TableBuilder::import(Value tensor, Quantity index) {
  OpBuilder outer(table);
  Value &wide = imports[tensor];
  if (!wide)
    wide = graph::GraphBuilder(outer, b.loc).cast(tensor, outer.getF64Type());
  return extract(b, table, wide, index.as(step));
}

int64_t TableBuilder::addColumn(Quantity term) {
  Value value = term.as(step).get();
  size_t column =
      llvm::find(yield.getValues(), value) - yield.getValues().begin();
  if (column == yield.getNumOperands())
    yield.getValuesMutable().append(value);
  return column;
}

RankedTensorType TableBuilder::getRowType() {
  return RankedTensorType::get(yield.getNumOperands(), inner.getF64Type());
}

Value TableBuilder::readColumn(graph::GraphBuilder &outer, int64_t column,
                               int64_t count) {
  Value rows = outer.create<graph::FirstRowsOp>(
      getRowType().clone({count, yield.getNumOperands()}), table);
  return outer.take(rows, 1, column);
}

Quantity suffuse::readAtStart(graph::GraphBuilder &b, Value times,
                              function_ref<Quantity(TableBuilder &)> formula) {
  TableBuilder table(b.builder, b.loc, times);
  int64_t column = table.addColumn(formula(table));
  return {b, b.reshape(table.readColumn(b, column, 1), {})};
}

void suffuse::require(graph::GraphBuilder &b, Quantity holds,
                      const Twine &message, ArrayRef<Quantity> shown) {
  b.create<graph::CheckOp>(
      holds.get(), llvm::map_to_vector(shown, std::mem_fn(&Quantity::get)),
      message.str());
}

void suffuse::requireFalling(graph::GraphBuilder &b, Value values,
                             StringRef name, double high, double low,
                             bool mayRepeat) {
  Value wide = b.cast(values, b.builder.getF64Type());
  Quantity all(b, wide);
  require(b, (all <= high) & (all >= low),
          fmt::format("the {} must lie in [{:g}, {:g}], but one is {{}}",
                      name.str(), low, high),
          all);
  int64_t pairs = countOf(values) - 1;
  if (pairs == 0)
    return;
  Quantity before(b, b.slice(wide, 0, pairs)),
      after(b, b.slice(wide, 1, pairs));
  require(b, mayRepeat ? after <= before : after < before,
          "the " + name + " are out of order: {} follows {}", {after, before});
}
