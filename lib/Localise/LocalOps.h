//===- LocalOps.h - One rank's share of an op -----------------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_LOCALOPS_H
#define SUFFUSE_LIB_LOCALISE_LOCALOPS_H

#include "dialects/Dist/Layout.h"
#include "dialects/Graph/Builder.h"

namespace suffuse {

/// What one rank sees of the whole tensors.
class RankView {
public:
  /// `layouts` caches the resolved types for all ranks.
  RankView(const dist::MeshInfo &mesh, int64_t rank,
           DenseMap<Type, std::unique_ptr<dist::Layout>> &layouts)
      : mesh(mesh), rank(rank), layouts(layouts) {}

  const dist::Layout &getLayout(Value whole) const;
  bool holds(Value whole) const {
    return getLayout(whole).isHeldBy(mesh, rank);
  }
  /// These two assume that the rank holds a part.
  RankedTensorType getType(Value whole) const;
  int64_t getStart(Value whole, int64_t dim) const;

  const dist::MeshInfo &mesh;
  int64_t rank;
  /// The numbers that this rank's `dist.rank_value` ops stand for.
  Dims rankValues;

private:
  DenseMap<Type, std::unique_ptr<dist::Layout>> &layouts;
};

/// The parts that are not null.
inline SmallVector<Value> present(ArrayRef<Value> parts) {
  return llvm::filter_to_vector(parts, [](Value part) { return bool(part); });
}

/// Builds the rank's part of the result of `op`, which it must hold. `operands`
/// are its parts of the operands, and null where it holds none.
Value buildLocalOp(graph::GraphBuilder &b, RankView &view, Operation *op,
                   ArrayRef<Value> operands);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_LOCALOPS_H
