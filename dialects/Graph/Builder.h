//===- Builder.h - Writes graph ops as formulas ---------------------------===//

#ifndef SUFFUSE_DIALECTS_GRAPH_BUILDER_H
#define SUFFUSE_DIALECTS_GRAPH_BUILDER_H

#include "dialects/Graph/Graph.h"

#include "llvm/ADT/TypeSwitch.h"

namespace suffuse::graph {

/// Creates ops at one location and infers their types. The arithmetic works on
/// scalars as well as on tensors.
class GraphBuilder {
public:
  GraphBuilder(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  template <typename OpTy, typename... Args>
  OpTy create(Args &&...args) {
    return OpTy::create(builder, loc, std::forward<Args>(args)...);
  }
  /// An op like `op`, but for its operands and types. Its regions are empty.
  Operation *recreateAll(Operation *op, ValueRange operands, TypeRange types);
  /// The result of such an op, if it has one.
  Value recreate(Operation *op, ValueRange operands, Type type) {
    return recreateAll(op, operands, type)->getResult(0);
  }

  Value splat(TypedAttr element, ArrayRef<int64_t> shape);
  /// A constant with the type of `like`.
  Value constant(double value, Value like);
  Value zeros(Type element, ArrayRef<int64_t> shape) {
    return splat(builder.getZeroAttr(element), shape);
  }
  Value iota(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides);

  Value add(Value a, Value b) { return create<arith::AddFOp>(a, b); }
  Value sub(Value a, Value b) { return create<arith::SubFOp>(a, b); }
  Value mul(Value a, Value b) { return create<arith::MulFOp>(a, b); }
  Value div(Value a, Value b) { return create<arith::DivFOp>(a, b); }
  /// Converts between floats, and between floats and signed integers.
  Value cast(Value value, Type elementType);
  /// Casts a narrow float to f32, and leaves anything else as it is.
  Value widen(Value value);

  Value reshape(Value value, ArrayRef<int64_t> shape);
  Value transpose(Value value, ArrayRef<int64_t> dims);
  /// The box of `shape` that begins at `start`.
  Value slice(Value value, ArrayRef<int64_t> start, ArrayRef<int64_t> shape);
  Value broadcast(Value value, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
  /// Broadcasts `value` along new trailing dimensions.
  Value spread(Value value, ArrayRef<int64_t> shape);
  /// The elements at `index` of each of `dims`, which are dropped.
  Value take(Value value, ArrayRef<int64_t> dims, int64_t index);
  /// `count` indices of `dim` from `first` on, `step` apart.
  Value narrow(Value value, int64_t dim, int64_t first, int64_t count,
               int64_t step = 1);
  /// With zeros before and after.
  Value pad(Value value, int64_t dim, int64_t low, int64_t high);
  /// The elements at known `indices` of `dim`.
  Value gather(Value value, int64_t dim, ArrayRef<int64_t> indices);
  Value concat(ValueRange values, int64_t dim);
  /// Joins `values` along a new last dimension.
  Value stack(ValueRange values);
  Value reduce(Reduction kind, Value value, ArrayRef<int64_t> dims);
  /// The numbers of the `rows` rows that `graph.take_rows` takes of `extent`.
  Value numberRows(int64_t extent, int64_t run, int64_t rows, Value first);

  OpBuilder &builder;
  Location loc;
};

/// Replaces each of the `Ops` under `root` with `build(b, op)`, cast to the
/// op's element type. An op stays if that is null.
template <typename... Ops, typename Build>
void replaceEach(Operation *root, Build build) {
  root->walk([&](Operation *op) {
    OpBuilder builder(op);
    GraphBuilder b(builder, op->getLoc());
    Value replacement;
    TypeSwitch<Operation *>(op).template Case<Ops...>(
        [&](auto concrete) { replacement = build(b, concrete); });
    if (!replacement)
      return;
    Value result = op->getResult(0);
    result.replaceAllUsesWith(b.cast(replacement, elementOf(result)));
    op->erase();
  });
}

} // namespace suffuse::graph

#endif // SUFFUSE_DIALECTS_GRAPH_BUILDER_H
