//===- LocalOps.h - One rank's share of an op -----------------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_LOCALOPS_H
#define SUFFUSE_LIB_LOCALISE_LOCALOPS_H

#include "dialects/Dist/Layout.h"
#include "dialects/Graph/Builder.h"

namespace suffuse {

/// What one rank sees of the whole tensors.
class RankView {
public:
  RankView(const dist::MeshInfo &mesh, int64_t rank) : mesh(mesh), rank(rank) {}

  bool holds(Type whole) const {
    return mesh.resolve(whole).isHeldBy(mesh, rank);
  }
  /// These assume that the rank holds a part.
  RankedTensorType getType(Type whole) const;
  const Shard &getShard(Value whole, int64_t dim) const;
  int64_t getStart(Value whole, int64_t dim) const {
    return getShard(whole, dim).front().begin;
  }

  /// Comes before each op is built. Ops of one signature share rank values.
  void enter(Operation *op);
  /// A number that is data, so that it may differ within a class.
  Value buildRankValue(graph::GraphBuilder &b, int64_t value);
  ArrayRef<int64_t> getRankValues() const { return rankValues; }

  const dist::MeshInfo &mesh;
  int64_t rank;

private:
  Dims rankValues;
  DenseMap<graph::Signature, size_t> firstValues;
  Operation *current = nullptr;
  std::optional<size_t> next;
};

/// The parts that are not null.
inline SmallVector<Value> present(ArrayRef<Value> parts) {
  return llvm::filter_to_vector(parts, [](Value part) { return bool(part); });
}

/// What a `LocalFormOpInterface` builds a rank's share of its op with. The rank
/// holds a part of some result, if the op has any.
struct LocalOpBuilder {
  /// The same op on the rank's parts.
  SmallVector<Value> shrink(Operation *op) {
    return b.recreateAll(op, operands, types)->getResults();
  }
  RankedTensorType getType(size_t result = 0) const {
    return cast<RankedTensorType>(types[result]);
  }
  /// The term of a rank that has nothing to reduce.
  Value fill(graph::Reduction kind, size_t result = 0);
  /// A rank value, as a tensor.
  Value getNumber(int64_t value, Type element, ArrayRef<int64_t> shape);

  graph::GraphBuilder &b;
  RankView &view;
  /// The rank's parts and the types of its results: null where it holds none.
  ArrayRef<Value> operands;
  SmallVector<Type> types;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_LOCALOPS_H
