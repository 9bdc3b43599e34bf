//===- Guidance.cpp - Classifier-free guidance, as a batch of two ---------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/Quantity.h"
#include "lib/Expand/State.h"
#include "lib/Expand/Vectorise/BatchBuilder.h"
#include "lib/Expand/Vectorise/MeshAxes.h"

using namespace suffuse;

/// The sum of each sample's squared distances from its mean.
static Quantity getScatter(graph::GraphBuilder &b, Quantity x) {
  ArrayRef<int64_t> shape = shapeOf(x.get());
  auto sum = [&](Quantity terms) {
    return Quantity(b,
                    allowReshard(b, b.reduce(graph::Reduction::Sum, terms.get(),
                                             dimRange(1, std::ssize(shape)))));
  };
  Quantity mean = sum(x) / product(shape.drop_front());
  return sum(square(x - Quantity(b, b.spread(mean.get(), shape))));
}

/// u + scale * (c - u), of the two stacked `predictions`.
static Value mix(graph::GraphBuilder &b, sampler::GuidanceOp op,
                 Value predictions) {
  predictions = b.widen(predictions);
  auto spread = [&](Value number, ArrayRef<int64_t> shape) {
    return Quantity(b, b.spread(b.cast(number, elementOf(predictions)), shape));
  };
  Quantity uncond(b, b.take(predictions, 0, 0)),
      cond(b, b.take(predictions, 0, 1));
  Quantity guided =
      uncond + spread(op.getScale(), shapeOf(op)) * (cond - uncond);
  if (op.getRescale()) {
    Quantity share = spread(op.getRescale(), shapeOf(op).take_front());
    Quantity scatter = getScatter(b, guided);
    Quantity factor = 1 - share + share * sqrt(getScatter(b, cond) / scatter);
    guided = guided * spread(select(scatter > 0, factor, 1).get(), shapeOf(op));
  }
  return b.cast(guided.get(), elementOf(op));
}

static Value stackBranches(graph::GraphBuilder &b, Value uncond, Value cond) {
  Dims shape = prepend(1, shapeOf(cond));
  return b.concat({b.reshape(uncond, shape), b.reshape(cond, shape)}, 0);
}

/// Gives the result of `op`, or null if that fails.
static Value buildBoth(graph::GraphBuilder &b, sampler::GuidanceOp op,
                       ArrayRef<StringAttr> axes,
                       ArrayRef<sampler::StateOp> states) {
  Batch both{2, 1};
  for (auto [uncond, cond] : llvm::zip(op.getUncond(), op.getCond()))
    both.values.push_back(stackBranches(b, uncond, cond));
  for (sampler::StateOp state : states)
    both.values.push_back(readState(b, state));
  if (failed(vectorise(b, op.getBody().front(), axes, both)))
    return {};
  for (auto [next, state] : llvm::zip(llvm::drop_begin(both.values), states))
    b.create<sampler::WriteOp>(next, sampler::StateOp(state));
  Value predictions =
      axes.empty() ? both.values[0] : allowReshard(b, both.values[0]);
  return op.getScale() ? mix(b, op, predictions) : predictions;
}

/// The state of the other branch stays as it is.
static Value buildCondAlone(graph::GraphBuilder &b, sampler::GuidanceOp op,
                            ArrayRef<sampler::StateOp> states) {
  Block &body = op.getBody().front();
  SmallVector<Value> arguments(op.getCond());
  for (sampler::StateOp state : states)
    arguments.push_back(b.take(readState(b, state), 0, 1));
  IRMapping values;
  values.map(body.getArguments(), arguments);
  for (Operation &inner : body.without_terminator())
    b.builder.clone(inner, values);
  auto results = llvm::map_to_vector(body.back().getOperands(), [&](Value x) {
    return values.lookupOrDefault(x);
  });
  for (auto [next, state] : llvm::zip(llvm::drop_begin(results), states))
    b.create<sampler::WriteOp>(
        stackBranches(b, b.take(readState(b, state), 0, 0), next),
        sampler::StateOp(state));
  return op.getScale() ? results[0] : stackBranches(b, results[0], results[0]);
}

LogicalResult suffuse::expandGuidance(sampler::GuidanceOp op) {
  SmallVector<StringAttr> axes;
  if (op.getAxis())
    axes.push_back(op.getAxisAttr());
  FailureOr<int64_t> ranks = countRanks(op, axes);
  if (failed(ranks))
    return failure();
  if (*ranks > 2)
    return emitError(op.getLoc()) << "guidance has two branches, but mesh axis "
                                  << axes[0] << " has " << *ranks << " ranks";
  FailureOr<SmallVector<sampler::StateOp>> states = passStateThrough(op, 2);
  if (failed(states))
    return failure();

  OpBuilder builder(op);
  graph::GraphBuilder b(builder, op.getLoc());
  graph::IfOp branch;
  if (op.getWhen()) {
    branch = b.create<graph::IfOp>(op.getType(), op.getWhen(), /*skips=*/false);
    builder.createBlock(&branch.getElseBody());
    b.create<graph::YieldOp>(buildCondAlone(b, op, *states));
    builder.createBlock(&branch.getThenBody());
  }
  Value guided = buildBoth(b, op, axes, *states);
  if (!guided)
    return failure();
  if (branch)
    b.create<graph::YieldOp>(guided);
  op.replaceAllUsesWith(branch ? branch.getResult(0) : guided);
  op.erase();
  return success();
}
