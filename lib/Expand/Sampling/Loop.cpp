//===- Loop.cpp - A sampling loop, as a table and a rolled loop -----------===//

#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Sampling/DiffusersSchedule.h"
#include "lib/Expand/Sampling/TabulatedSchedule.h"
#include "lib/Expand/Vectorise/MeshAxes.h"

#include "mlir/IR/IRMapping.h"

#include <fmt/format.h>

using namespace suffuse;

LoopBuilder::LoopBuilder(sampler::LoopOp op)
    : op(op), builder(op), b(builder, op.getLoc()),
      table(builder, op.getLoc(), op.getTimes()),
      firstStep(op.getStart() ? table.import(op.getStart())
                              : Quantity(0).as(table.step)),
      firstRow(firstStep) {
  if (auto tabulated = dyn_cast<sampler::TabulatedAttr>(op.getScheduler())) {
    firstRow = firstStep * tabulated.getOrder();
    table.step = findStep(tabulated, table.row);
  }
}

/// The extra calls belong to the first step that is taken.
Quantity LoopBuilder::findStep(sampler::TabulatedAttr scheduler, Quantity row) {
  int64_t order = scheduler.getOrder(), extra = scheduler.getExtraCalls();
  if (extra <= 0)
    return floor(row / order);
  return select(row < firstRow, floor(row / order),
                max(floor((row - extra) / order), firstStep));
}

static int64_t countRemembered(sampler::LoopOp op) {
  if (auto diffusers = dyn_cast<sampler::DiffusersAttr>(op.getScheduler()))
    return countHistory(diffusers.read());
  if (auto tabulated = dyn_cast<sampler::TabulatedAttr>(op.getScheduler()))
    return tabulated.getHistory();
  return isa<sampler::Dpmpp2mAttr>(op.getSolverAttr()) ? 1 : 0;
}

/// The verifier has seen to the defaults, but not to what a call gives.
void LoopBuilder::checkSteps() {
  auto getSteps = [&] {
    return readAtStart(b, op.getTimes(), std::mem_fn(&TableBuilder::steps));
  };
  if (auto given = op.getTimes().getDefiningOp<sampler::GivenTimesOp>()) {
    if (sampler::isFlowMatching(op.getScheduler()))
      requireFalling(b, given.getValues(), "times of a flow, its sigmas,",
                     1 + firstSigmaTolerance, 0);
    else
      requireFalling(b, given.getValues(), "times", HUGE_VAL,
                     isa<sampler::CustomAttr>(op.getScheduler()) ? -HUGE_VAL
                                                                 : 0);
  }
  if (op.getStart()) {
    Quantity start(b, b.cast(op.getStart(), builder.getF64Type()));
    Quantity steps = getSteps();
    require(b, (start >= 0) & (start < steps),
            "cannot start at step {}, outside [0, {})", {start, steps});
    if (op.getTimeEval()) {
      int64_t first = op.getKeptSteps().front();
      require(
          b, start <= first,
          fmt::format("time_eval has {}, before the first step {{}}", first),
          start);
    }
  }
  if (isa<sampler::TabulatedAttr>(op.getScheduler()))
    checkTabulatedLoop(b, op);
  if (op.getStop()) {
    auto asNumber = [&](Value step) {
      return Quantity(b, b.cast(step, builder.getF64Type()));
    };
    Quantity stop = asNumber(op.getStop()), steps = getSteps();
    Quantity start =
        op.getStart() ? asNumber(op.getStart()) : Quantity(0).as(stop);
    require(b, (stop > start) & (stop <= steps),
            "cannot stop before step {}, outside ({}, {}]",
            {stop, start, steps});
    if (op.getTimeEval()) {
      int64_t last = op.getKeptSteps().back();
      require(
          b, stop > last,
          fmt::format("time_eval has {}, but the loop stops before step {{}}",
                      last),
          stop);
    }
  }
  if (!table.table.getResizable())
    return;
  auto requireAtMost = [&](int64_t most, const char *what) {
    Quantity steps = getSteps();
    require(b, steps <= most,
            fmt::format("cannot take {{}} steps: the program {} at most {}",
                        what, most),
            steps);
  };
  if (op.getNoise())
    requireAtMost(*sampler::countSteps(op.getTimes()),
                  "has recorded noise for");
  if (op.getTimeEval()) {
    int64_t last = op.getKeptSteps().back();
    Quantity steps = getSteps();
    require(b, steps > last,
            fmt::format("time_eval has {}, outside [0, {{}})", last), steps);
  } else if (op.getStates()) {
    requireAtMost(shapeOf(op.getStates())[1] - 1, "has room to return");
  }
}

static SmallVector<Value> flatten(const StepState &state) {
  SmallVector<Value> values = {state.latents};
  values.append(state.history);
  if (state.logProb)
    values.push_back(state.logProb);
  return values;
}

std::pair<graph::LoopOp, int64_t> LoopBuilder::build() {
  checkSteps();
  checkExploration(b, op.getNoiseLevel(), op.getWindow());
  SmallVector<Value> inits = {op.getLatents()};
  int64_t remembered = countRemembered(op);
  for (int64_t i = 0; i < remembered; ++i)
    inits.push_back(b.constant(0, b.widen(op.getLatents())));
  // Each sample has a run of slots.
  for (Value kept : op.getKept()) {
    Dims shape(shapeOf(kept).drop_front());
    shape[0] *= shapeOf(kept)[0];
    inits.push_back(b.splat(builder.getZeroAttr(elementOf(kept)), shape));
  }

  auto loop = b.create<graph::LoopOp>(TypeRange(inits), table.table, inits);
  Block *body = builder.createBlock(&loop.getBody());
  int64_t stepColumn = table.addColumn(table.row);
  row = body->addArgument(table.getRowType(), b.loc);
  for (Value init : inits)
    body->addArgument(init.getType(), b.loc);
  ValueRange carried = loop.getCarried();
  ValueRange stacks = carried.take_back(op.getKept().size());
  StepState before{carried[0], carried.slice(1, remembered)};
  StepState after = op.getStart() || op.getStop()
                        ? buildStepUnlessSkipped(before)
                        : buildStep(before);

  SmallVector<Value> next = flatten({after.latents, after.history});
  Quantity step = table.step;
  auto ifTaken = [&](Quantity slot) { return select(isTaken(), slot, -1); };
  if (op.getTimeEval()) {
    Quantity slot = Quantity(-1).as(step);
    for (auto [place, kept] : llvm::enumerate(op.getKeptSteps()))
      slot = select(equal(step, kept), place, slot);
    next.push_back(put(stacks[0], after.latents, ifTaken(slot)));
  } else if (op.getStates()) {
    Value started = put(stacks[0], before.latents,
                        select(equal(table.row, firstRow), step, -1));
    next.push_back(put(started, after.latents, ifTaken(step + 1)));
  }
  if (op.getLogProbs())
    next.push_back(put(stacks[1], after.logProb, ifTaken(step)));
  b.create<graph::YieldOp>(next);
  row.setType(table.getRowType());

  builder.setInsertionPointAfter(loop);
  op.getResult().replaceAllUsesWith(loop.getResult(0));
  for (auto [kept, stack] :
       llvm::zip(op.getKept(), loop.getResults().take_back(stacks.size())))
    kept.replaceAllUsesWith(b.reshape(stack, shapeOf(kept)));
  op.erase();
  return {loop, stepColumn};
}

StepState LoopBuilder::buildStep(const StepState &state) {
  Value x = b.widen(state.latents);
  StepState next;
  if (op.isRollout())
    next = buildRolloutStep(*this, x);
  else if (isa<sampler::TabulatedAttr>(op.getScheduler()))
    next = buildTabulatedStep(*this, {x, state.history});
  else if (!op.getSolver())
    next = buildDiffusersStep(*this, {x, state.history});
  else if (isa<sampler::ExponentialEulerAttr, sampler::Dpmpp2mAttr>(
               *op.getSolver()))
    next = buildExponentialStep(*this, {x, state.history});
  else
    next.latents = buildSolverStep(*this, x);
  next.latents = b.cast(next.latents, elementOf(state.latents));
  for (Region &hook : op.getAfter())
    next.latents = callAfterStep(hook, next.latents);
  if (op.getPreviews())
    b.create<graph::PreviewOp>(allowReshard(b, next.latents, /*isWhole=*/true));
  return next;
}

/// A step of a tabulated scheduler may have several rows.
Value LoopBuilder::callAfterStep(Region &hook, Value x) {
  auto tabulated = dyn_cast<sampler::TabulatedAttr>(op.getScheduler());
  if (!tabulated || (tabulated.getOrder() == 1 && !tabulated.getExtraCalls()))
    return call(hook, x);
  Quantity goesOn = (table.row + 1 < table.rows) &
                    equal(findStep(tabulated, table.row + 1), table.step);
  int64_t column =
      table.addColumn(select(goesOn, Quantity(0).as(firstStep), 1));
  auto branch = b.create<graph::IfOp>(x.getType(), column, 0);
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&branch.getThenBody());
  b.create<graph::YieldOp>(call(hook, x));
  builder.createBlock(&branch.getElseBody());
  b.create<graph::YieldOp>(x);
  return branch.getResult(0);
}

Quantity LoopBuilder::isTaken() {
  Quantity hasBegun = table.step >= firstStep;
  return op.getStop() ? hasBegun & (table.step < table.import(op.getStop()))
                      : hasBegun;
}

StepState LoopBuilder::buildStepUnlessSkipped(const StepState &state) {
  int64_t column =
      table.addColumn(select(isTaken(), Quantity(1).as(firstStep), 0));
  SmallVector<Type> types(ValueRange(flatten(state)).getTypes());
  if (op.isRollout())
    types.push_back(RankedTensorType::get(shapeOf(state.latents).take_front(),
                                          builder.getF32Type()));
  auto branch = b.create<graph::IfOp>(types, column, 0);
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&branch.getThenBody());
  StepState next = buildStep(state);
  b.create<graph::YieldOp>(flatten(next));
  builder.createBlock(&branch.getElseBody());
  b.create<graph::YieldOp>(
      flatten({state.latents, state.history,
               next.logProb ? b.constant(0, next.logProb) : Value()}));
  return {branch.getResult(0),
          branch.getResults().slice(1, state.history.size()),
          next.logProb ? branch.getResults().back() : Value()};
}

Value LoopBuilder::put(Value stack, Value value, Quantity slot) {
  return b.create<graph::PutRowsOp>(stack.getType(), stack, value,
                                    table.addColumn(slot),
                                    shapeOf(stack)[0] / shapeOf(value)[0]);
}

Value LoopBuilder::call(Region &region, ValueRange arguments) {
  IRMapping values;
  values.map(region.getArguments(), arguments);
  for (Operation &inner : region.front().without_terminator())
    builder.clone(inner, values);
  Value result = values.lookupOrDefault(region.front().back().getOperand(0));
  region.walk([&](sampler::StepOp step) {
    Operation *copy = values.lookup(step.getOperation());
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(copy);
    Value index = b.cast(read(table.step), builder.getI64Type());
    copy->replaceAllUsesWith(
        ValueRange{index, b.cast(read(table.steps), builder.getI64Type())});
    copy->erase();
  });
  return result;
}

Value LoopBuilder::callModel(Value x, ArrayRef<Quantity> times) {
  SmallVector<Value> arguments = {b.cast(x, elementOf(op.getLatents()))};
  for (auto [argument, time] :
       llvm::zip_equal(op.getBody().getArguments().drop_front(), times))
    arguments.push_back(read(time, argument));
  return b.widen(call(op.getBody(), arguments));
}

Value LoopBuilder::getNoise(Quantity index) {
  RankedTensorType type = typeOf(op.getLatents());
  if (op.getNoise()) {
    Value at = b.cast(read(index), builder.getI64Type());
    return b.widen(b.create<graph::GatherOp>(type, op.getNoise(), at, 0));
  }
  if (isNarrowFloat(type.getElementType()))
    type = type.clone(builder.getF32Type());
  return b.create<sampler::NoiseOp>(type, graph::Distribution::Normal, Value());
}

Value LoopBuilder::read(Quantity scalar) {
  int64_t column = table.addColumn(scalar);
  row.setType(table.getRowType());
  // The row is not complete yet, so it must not be mistaken for its one entry.
  Value entry = b.create<graph::SliceOp>(typeOf(row).clone(Dims{1}), row,
                                         Dims{column}, Dims{1});
  return b.reshape(entry, {});
}

Value LoopBuilder::read(Quantity scalar, Value like) {
  return b.spread(b.cast(read(scalar), elementOf(like)), shapeOf(like));
}

Value LoopBuilder::combine(ArrayRef<std::pair<Value, Quantity>> terms) {
  Value sum;
  for (auto [tensor, factor] : terms) {
    Value product = b.mul(tensor, read(factor, tensor));
    sum = sum ? b.add(sum, product) : product;
  }
  return sum;
}
