//===- Table.h - The times of a loop, as a table of coefficients ----------===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_TABLE_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_TABLE_H

#include "dialects/Sampler/Sampler.h"
#include "lib/Expand/Sampling/Quantity.h"

namespace suffuse {

/// A constant vector of f64.
Value buildVector(graph::GraphBuilder &b, ArrayRef<double> values);
/// `values` at `index`, a whole float: a tensor, or a scalar of a table.
Value lookUp(graph::GraphBuilder &b, ArrayRef<double> values, Value index);

/// Builds a `graph.table`, one column at a time.
class TableBuilder {
public:
  /// With a row for each step of a `!sampler.times`, or if those are tabulated,
  /// for each call of the model.
  TableBuilder(OpBuilder &outer, Location loc, Value times);
  TableBuilder(OpBuilder &outer, Location loc, int64_t rows,
               bool isResizable = false);

  /// The time at which step `index` starts, under a linear-Gaussian scheduler.
  Quantity getTime(Quantity index);
  /// Entry `index` of a tensor from outside, or the nearest that it has.
  Quantity import(Value tensor, Quantity index = 0);

  int64_t addColumn(Quantity term);
  RankedTensorType getRowType();
  /// A column of the first `count` rows, once the table is complete.
  Value readColumn(graph::GraphBuilder &outer, int64_t column, int64_t count);

  graph::TableOp table;
  OpBuilder inner;
  /// Builds scalars in the table's body.
  graph::GraphBuilder b;
  /// The index of the row, and the number of rows.
  Quantity row, rows;
  /// The step that the row belongs to, and the number of steps.
  Quantity step, steps;
  /// What defines the times, if there are any.
  Operation *source = nullptr;

private:
  graph::YieldOp yield;
  /// Each imported tensor, in f64.
  DenseMap<Value, Value> imports;
};

/// `formula` at the first step of `times`, as a tensor of one f64.
Quantity readAtStart(graph::GraphBuilder &b, Value times,
                     function_ref<Quantity(TableBuilder &)> formula);

/// Has the call fail unless `holds`. Each "{}" in `message` is one of `shown`.
void require(graph::GraphBuilder &b, Quantity holds, const Twine &message,
             ArrayRef<Quantity> shown);
/// Has the call fail unless the vector `values` falls, from at most `high` to
/// at least `low`. If it `mayRepeat`, neighbours may also be equal.
void requireFalling(graph::GraphBuilder &b, Value values, StringRef name,
                    double high, double low, bool mayRepeat = false);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_TABLE_H
