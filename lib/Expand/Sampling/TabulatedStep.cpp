//===- TabulatedStep.cpp - The step of a tabulated scheduler --------------===//
//
// Every call of the model has the same tensor work: a term that it lacks has
// the factor 0. So the model is compiled once, however often a step calls it.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/Loop.h"
#include "lib/Expand/Sampling/TabulatedSchedule.h"

using namespace suffuse;

StepState suffuse::buildTabulatedStep(LoopBuilder &loop,
                                      const StepState &state) {
  auto scheduler = cast<sampler::TabulatedAttr>(loop.op.getScheduler());
  SmallVector<Quantity> row = readTabulatedRow(loop.table, loop.firstStep);
  Quantity time = row[0], inputScale = row[1];
  Value input = loop.combine({{state.latents, inputScale}});

  SmallVector<Value> terms = {state.latents, loop.callModel(input, time)};
  terms.append(state.history);
  for (int64_t draw = 0; draw < scheduler.getDraws(); ++draw)
    terms.push_back(
        loop.getNoise(loop.table.row * scheduler.getDraws() + draw));

  ArrayRef<Quantity> factors = ArrayRef(row).drop_front(2);
  auto buildNextSum = [&] {
    SmallVector<std::pair<Value, Quantity>> products;
    for (Value term : terms)
      products.push_back({term, factors.consume_front()});
    return loop.combine(products);
  };
  if (scheduler.getLimit())
    terms.push_back(applyLimit(loop.b, scheduler.getLimit(), buildNextSum()));
  StepState next{buildNextSum()};
  while (!factors.empty())
    next.history.push_back(buildNextSum());
  return next;
}
