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

/// Inlines every call in `entry`, and erases the other functions.
LogicalResult inlineCalls(func::FuncOp entry);

/// The formulas of a linear-Gaussian scheduler. Each is written once, and
/// serves for the table's f64 scalars and for tensors alike.
class Scheduler {
public:
  static std::unique_ptr<Scheduler> get(Attribute attr, graph::GraphBuilder &b);
  virtual ~Scheduler() = default;

  virtual Value getAlpha(Value t) = 0;
  virtual Value getSigma(Value t) = 0;
  virtual Value getAlphaDot(Value t) = 0;
  virtual Value getSigmaDot(Value t) = 0;
  /// The time at `fraction` of the way from the first step to the last.
  virtual Value getTimestep(Value fraction) = 0;
  /// A training time, from a standard normal draw.
  virtual Value getSampleTime(Value noise) = 0;
  virtual Value getLossWeight(Value t) = 0;
};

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

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_EXPAND_H
