//===- Map.cpp - The batch map, as a loop over micro-batches --------------===//
//
// Each position along the map's axes has one run of examples, and a trip of the
// loop takes some from every run. All trips are alike, so that the body is
// compiled once: the micro-batches are made even, and what the last lacks is
// filled with repeats, whose results are dropped.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/Table.h"
#include "lib/Expand/State.h"
#include "lib/Expand/Vectorise/MeshAxes.h"
#include "lib/Expand/Vectorise/Vectorise.h"

using namespace suffuse;

/// Interleaved micro-batches are each code of their own.
static constexpr int64_t maxInterleaved = 256;

namespace {
class MapBuilder {
public:
  MapBuilder(sampler::MapOp op, ArrayRef<StringAttr> axes, int64_t ranks)
      : op(op), builder(op), b(builder, op.getLoc()), axes(axes),
        examples(op.countExamples()),
        run(llvm::divideCeilSigned(examples, ranks)),
        runs(llvm::divideCeilSigned(examples, run)),
        size(std::min<int64_t>(op.getBatchSize(), run)),
        trips(llvm::divideCeilSigned(run, size)) {}

  LogicalResult build() {
    bool isOneBatch = trips == 1 && runs * run == examples;
    return op.getInterleaved() || isOneBatch ? buildUnrolled() : buildLoop();
  }

private:
  /// `count` examples of each run, from `first` on.
  Batch take(Value first, int64_t count) {
    Batch batch{
        runs, count, {b.numberRows(examples, run, runs * count, first)}};
    for (Value input : op.getInputs()) {
      Dims shape(shapeOf(input));
      shape[0] = runs * count;
      bool isAll = count == run && shape[0] == examples;
      batch.values.push_back(
          isAll ? input
                : b.create<graph::TakeRowsOp>(typeOf(input).clone(shape), input,
                                              first, run));
    }
    return batch;
  }

  LogicalResult buildLoop() {
    size = llvm::divideCeilSigned(run, trips);
    TableBuilder table(builder, b.loc, trips);
    int64_t column = table.addColumn(table.step * size);
    auto inits = llvm::map_to_vector(
        op.getResults(), [&](Value result) { return b.constant(0, result); });
    auto loop =
        b.create<graph::LoopOp>(op.getResultTypes(), table.table, inits);
    Block *body = builder.createBlock(&loop.getBody());
    Value row = body->addArgument(table.getRowType(), b.loc);
    Batch batch =
        take(b.cast(b.take(row, 0, column), builder.getI64Type()), size);
    if (failed(vectorise(b, op.getBody().front(), axes, batch)))
      return failure();
    SmallVector<Value> next;
    for (auto [type, piece] : llvm::zip(op.getResultTypes(), batch.values))
      next.push_back(b.create<graph::PutRowsOp>(
          type, body->addArgument(type, b.loc), piece, column, run));
    b.create<graph::YieldOp>(next);
    op.replaceAllUsesWith(loop.getResults());
    return success();
  }

  LogicalResult buildUnrolled() {
    if (trips > maxInterleaved)
      return emitError(b.loc)
             << "cannot interleave " << trips << " micro-batches: the limit is "
             << maxInterleaved;
    SmallVector<Batch> batches;
    for (int64_t first = 0; first < run; first += size)
      batches.push_back(take(b.splat(builder.getI64IntegerAttr(first), {}),
                             std::min(size, run - first)));
    if (failed(vectorise(b, op.getBody().front(), axes, batches)))
      return failure();

    for (OpResult result : op.getResults()) {
      Dims shape(shapeOf(result));
      shape.insert(shape.begin(), runs);
      SmallVector<Value> pieces;
      for (const Batch &batch : batches) {
        shape[1] = batch.each;
        pieces.push_back(
            b.reshape(batch.values[result.getResultNumber()], shape));
      }
      shape.erase(shape.begin());
      shape[0] = runs * run;
      result.replaceAllUsesWith(b.slice(b.reshape(b.concat(pieces, 1), shape),
                                        Dims(shape.size(), 0),
                                        shapeOf(result)));
    }
    return success();
  }

  sampler::MapOp op;
  OpBuilder builder;
  graph::GraphBuilder b;
  ArrayRef<StringAttr> axes;
  /// `runs` counts those that are not empty, and `size` is a micro-batch's.
  int64_t examples, run, runs, size, trips;
};
} // namespace

/// Gives a map like `op` that has each state as an input and a result, or null.
static sampler::MapOp takeState(sampler::MapOp op) {
  auto states = passStateThrough(op, op.countExamples());
  if (failed(states) || states->empty())
    return failed(states) ? nullptr : op;
  OpBuilder builder(op);
  graph::GraphBuilder b(builder, op.getLoc());
  SmallVector<Value> inputs(op.getInputs());
  SmallVector<Type> types(op.getResultTypes());
  for (sampler::StateOp state : *states)
    types.push_back(inputs.emplace_back(readState(b, state)).getType());
  auto wider = cast<sampler::MapOp>(b.recreateAll(op, inputs, types));
  wider.getBody().takeBody(op.getBody());
  for (auto [next, state] :
       llvm::zip(wider.getResults().take_back(states->size()), *states))
    b.create<sampler::WriteOp>(next, state);
  op.replaceAllUsesWith(wider.getResults().drop_back(states->size()));
  op.erase();
  return wider;
}

LogicalResult suffuse::expandMap(sampler::MapOp op) {
  op = takeState(op);
  if (!op)
    return failure();
  auto axes = llvm::to_vector(op.getAxes().getAsRange<StringAttr>());
  FailureOr<int64_t> ranks = countRanks(op, axes);
  // A dimension of one has nothing to split.
  if (op.countExamples() == 1)
    axes.clear();
  if (failed(ranks) || failed(MapBuilder(op, axes, *ranks).build()))
    return failure();
  op.erase();
  return success();
}
