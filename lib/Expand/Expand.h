//===- Expand.h - The parts of the expand phase ---------------------------===//

#ifndef SUFFUSE_LIB_EXPAND_EXPAND_H
#define SUFFUSE_LIB_EXPAND_EXPAND_H

#include "dialects/Graph/Builder.h"
#include "dialects/Sampler/Sampler.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace suffuse {

/// The function named @main, or else the only public one. Reports an error and
/// gives null if there is neither.
func::FuncOp findEntry(ModuleOp module);

/// Inlines every call in `entry`.
LogicalResult inlineCalls(func::FuncOp entry);

/// The formulas of a linear-Gaussian scheduler. Each is written once, and
/// serves for the table's f64 scalars and for tensors alike.
class Scheduler {
public:
  /// This step's point of those that are evenly spaced between two ends.
  using Spacing = function_ref<Value(double first, double last)>;
  /// Draws a number for each sample.
  using Draw = function_ref<Value(graph::Distribution)>;
  using ShapedDraw =
      function_ref<Value(graph::Distribution, ArrayRef<int64_t> shape)>;

  static std::unique_ptr<Scheduler> get(Attribute attr, graph::GraphBuilder &b);
  virtual ~Scheduler() = default;

  virtual Value getAlpha(Value t) = 0;
  virtual Value getSigma(Value t) = 0;
  virtual Value getAlphaDot(Value t) = 0;
  virtual Value getSigmaDot(Value t) = 0;
  virtual Value getSigmaInverse(Value level) = 0;
  virtual Value getTimestep(Spacing lin) = 0;
  virtual Value drawForTime(Draw draw) {
    return draw(graph::Distribution::Uniform);
  }
  /// A training time, from what `drawForTime` gives.
  virtual Value getSampleTime(Value drawn) = 0;
  virtual Value getLossWeight(Value t) = 0;
  /// What multiplies a sample's normal noise. `chi2` is recorded, or null.
  virtual Value getNoiseScale(Value t, Value /*chi2*/, ShapedDraw) {
    return getSigma(t);
  }

  /// g^2 / (2 * sigma), where g is the diffusion.
  Value getNoiseRate(Value t);
  /// The factors of the latents and of the model's prediction in dx/dt.
  std::pair<Value, Value> getSlope(Value t, sampler::Prediction prediction,
                                   sampler::DenoisingType type);

protected:
  explicit Scheduler(graph::GraphBuilder &b) : b(b) {}

  graph::GraphBuilder &b;

private:
  Value getDrift(Value t);
};

/// Checks the functions that `op` names, if it has a custom scheduler.
LogicalResult checkFormulas(Operation *op);
/// The function `name` of each element of `x`, computed in f64.
Value applyFormula(graph::GraphBuilder &b, FlatSymbolRefAttr name, Value x);

/// A constant vector of f64.
Value buildVector(graph::GraphBuilder &b, ArrayRef<double> values);
/// `values` at `index`, a whole float: a tensor, or a scalar of a table.
Value lookUp(graph::GraphBuilder &b, ArrayRef<double> values, Value index);

/// Builds a `graph.table` over a `!sampler.times`, one column at a time.
class TableBuilder {
public:
  TableBuilder(OpBuilder &outer, Location loc, Value times);

  /// The time at which the step starts (`ahead` = 0) or ends (1).
  Value getTime(int64_t ahead);
  int64_t addColumn(Value value);
  RankedTensorType getRowType();

  graph::TableOp table;
  OpBuilder inner;
  /// Builds scalars in the table's body.
  graph::GraphBuilder b;

private:
  Operation *source;
  graph::YieldOp yield;
};

/// Replaces `op` with a table and a `graph.loop`. Gives the column of the
/// loop's row that holds the step's index.
std::pair<graph::LoopOp, int64_t> expandLoop(sampler::LoopOp op);

/// Replaces `op` with graph ops, and a `sampler.noise` if it draws.
void expandFlowStep(sampler::FlowStepOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_EXPAND_H
