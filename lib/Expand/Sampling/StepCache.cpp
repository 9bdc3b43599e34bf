//===- StepCache.cpp - A step cache, as state and a branch ----------------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/Quantity.h"
#include "lib/Expand/State.h"
#include "lib/Expand/Vectorise/MeshAxes.h"

#include <fmt/format.h>

using namespace suffuse;

/// The two means are compared as one sum, so that one collective serves.
static Value hasDrifted(graph::GraphBuilder &b, sampler::StepCacheOp op,
                        Value last) {
  Quantity change(b, b.widen(b.sub(op.getResidual(), last))),
      size(b, b.widen(last));
  Quantity threshold(b,
                     b.spread(b.cast(op.getThreshold(), elementOf(size.get())),
                              shapeOf(last)));
  Value excess = b.reduce(graph::Reduction::Sum,
                          (abs(change) - threshold * abs(size)).get(),
                          dimRange(0, rankOf(last)));
  return (Quantity(b, allowReshard(b, excess)) > 0).get();
}

void suffuse::expandStepCache(sampler::StepCacheOp op, int64_t number) {
  auto builder =
      OpBuilder::atBlockBegin(&op->getParentOfType<func::FuncOp>().front());
  graph::GraphBuilder b(builder, op.getLoc());
  auto declare = [&](const std::string &role, Value like) {
    StringAttr name;
    if (!op->getParentOfType<sampler::LoopOp>())
      name =
          builder.getStringAttr(fmt::format("step_cache{}.{}", number, role));
    return b.create<sampler::StateOp>(b.zeros(elementOf(like), shapeOf(like)),
                                      name);
  };
  Value yes = b.splat(builder.getBoolAttr(true), {});
  sampler::StateOp isFilled = declare("is_filled", yes),
                   residual = declare("residual", op.getResidual());
  SmallVector<sampler::StateOp> added;
  for (Value input : op.getInputs())
    added.push_back(declare(fmt::format("added{}", added.size()), input));

  // With nothing in the second region, examples that disagree need one branch.
  builder.setInsertionPoint(op);
  SmallVector<Value> reused;
  for (auto [input, state] : llvm::zip(op.getInputs(), added))
    reused.push_back(b.add(input, readState(b, state)));
  Value isEmpty = b.create<arith::XOrIOp>(readState(b, isFilled), yes);
  Value mustRun = b.create<arith::OrIOp>(
      isEmpty, hasDrifted(b, op, readState(b, residual)));
  auto branch =
      b.create<graph::IfOp>(op.getResultTypes(), mustRun, /*skips=*/true);
  builder.createBlock(&branch.getElseBody());
  b.create<graph::YieldOp>(reused);

  branch.getThenBody().takeBody(op.getBody());
  Operation *end = branch.getThenBody().front().getTerminator();
  builder.setInsertionPoint(end);
  for (auto [output, input, state] :
       llvm::zip(end->getOperands(), op.getInputs(), added))
    b.create<sampler::WriteOp>(b.sub(output, input), state);
  b.create<sampler::WriteOp>(op.getResidual(), residual);
  b.create<sampler::WriteOp>(yes, isFilled);
  b.create<graph::YieldOp>(end->getOperands());
  end->erase();
  op.replaceAllUsesWith(branch.getResults());
  op.erase();
}
