//===- Loop.h - A sampling loop, as a table and a rolled loop -------------===//
//
// A step needs only a few numbers, which the table computes in f64. What is
// left for the tensors is to call the model and to add up multiples.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_LOOP_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_LOOP_H

#include "lib/Expand/Sampling/Table.h"

namespace suffuse {

/// What a step hands on.
struct StepState {
  Value latents;
  /// What a multistep solver remembers, like the latents but wide.
  SmallVector<Value> history;
  /// In a rollout, that of the step which gave these latents.
  Value logProb;
};

/// What the steps of all solvers are built from.
class LoopBuilder {
public:
  explicit LoopBuilder(sampler::LoopOp op);

  /// Replaces the op. Gives the column that holds the row's index.
  std::pair<graph::LoopOp, int64_t> build();

  /// The loop's body, at scalars of the table. The result is wide.
  Value callModel(Value x, ArrayRef<Quantity> times);
  /// This step's normal noise, recorded or drawn.
  Value getNoise() { return getNoise(table.row); }
  /// A new draw, or the recorded one at `index`.
  Value getNoise(Quantity index);
  /// The table's `scalar`, as a tensor of one f64 or with the type of `like`.
  Value read(Quantity scalar);
  Value read(Quantity scalar, Value like);
  /// The sum of tensors, each times a scalar of the table.
  Value combine(ArrayRef<std::pair<Value, Quantity>> terms);

  sampler::LoopOp op;
  OpBuilder builder;
  graph::GraphBuilder b;
  TableBuilder table;
  /// The first step that is taken and its first row, as scalars of the table.
  Quantity firstStep, firstRow;

private:
  void checkSteps();
  /// A copy of a region of the op. Gives what that yields.
  Value call(Region &region, ValueRange arguments);
  Value callAfterStep(Region &hook, Value x);
  Quantity findStep(sampler::TabulatedAttr scheduler, Quantity row);
  /// Whether this step is neither before the start nor past the stop.
  Quantity isTaken();
  StepState buildStep(const StepState &state);
  StepState buildStepUnlessSkipped(const StepState &state);
  Value put(Value stack, Value value, Quantity slot);

  Value row;
};

/// The step of one of the solvers of linear-Gaussian schedulers.
Value buildSolverStep(LoopBuilder &loop, Value x);

/// How many tensors the step of a diffusers scheduler remembers.
int64_t countHistory(const sampler::DiffusersConfig &config);
StepState buildDiffusersStep(LoopBuilder &loop, const StepState &state);

/// Of `exponential_euler`, or with a history of `dpmpp_2m`.
StepState buildExponentialStep(LoopBuilder &loop, const StepState &state);

/// One call of the model under a tabulated scheduler.
StepState buildTabulatedStep(LoopBuilder &loop, const StepState &state);
/// `limit` is a `#sampler.clip` or a `#sampler.threshold`, and `x` is wide.
Value applyLimit(graph::GraphBuilder &b, Attribute limit, Value x);

/// Has the call fail unless these operands of a flow step, either of which may
/// be null, are in range.
void checkExploration(graph::GraphBuilder &b, Value noiseLevel, Value window);
/// A flow step, with its log-probability.
StepState buildRolloutStep(LoopBuilder &loop, Value x);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_LOOP_H
