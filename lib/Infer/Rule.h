//===- Rule.h - How an op's dimensions may be split -----------------------===//
//
// A rule lists an op's factors, which are the loops that one would write for
// it, and binds each dimension of each tensor to one of them, or to none if the
// dimension is needed whole. A matmul has factors m, n and k:
//
//   [m, k] x [k, n] -> [m, n]        k is reduced
//
// A choice divides each factor among the ranks, and every layout follows from
// it. A binding's window says which indices one index of the factor touches,
// which covers strides, halos, offsets and the parts of a reshaped dimension.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_RULE_H
#define SUFFUSE_LIB_INFER_RULE_H

#include "dialects/Dist/Layout.h"

namespace suffuse {

struct Factor {
  enum Kind {
    Parallel,
    /// Splitting it leaves the result partial.
    Reduced,
    /// Splitting it makes the ranks merge their moments first.
    Normalised,
  };

  int64_t extent;
  Kind kind = Parallel;
  /// Whether the op needs each shard to be a single interval.
  bool isContiguous = false;
};

struct Binding {
  /// None if the dimension is needed whole.
  std::optional<int64_t> factor;
  graph::Window window;
};

/// An operand or a result of a rule.
struct RuleTensor {
  Dims shape;
  SmallVector<Binding> dims;
  bool isResult = false;
};

struct Choice {
  /// For each factor, shards that hold each index exactly once.
  std::vector<Partition> factors;
  /// Along these the op runs on the root alone.
  std::vector<int64_t> rootAxes;

  bool uses(int64_t axis) const;
  bool operator==(const Choice &) const = default;
};

struct Rule {
  /// Every dimension is needed whole until it is bound.
  Rule(TypeRange operandTypes, TypeRange resultTypes);
  /// The rule under which all tensors have one layout.
  static Rule elementwise(TypeRange operandTypes, TypeRange resultTypes);

  /// The choice that splits nothing.
  Choice getReplicated() const;

  /// Takes over those splits of `layout` that `choice` still has room for.
  /// Cuts that cannot be kept are levelled.
  void adopt(Choice &choice, const RuleTensor &tensor,
             const dist::Layout &layout) const;

  /// The layout that `tensor` must have, halos and all.
  dist::Layout getLayout(const Choice &choice, const RuleTensor &tensor) const;

  /// The layout without overlaps or gaps that is closest to it.
  dist::Layout getAligned(const Choice &choice, const RuleTensor &tensor) const;

  /// How many ranks merge moments with one another.
  int64_t countMergingRanks(const Choice &choice) const;

  SmallVector<Factor> factors;
  SmallVector<RuleTensor> operands, results;
  /// What the reduced factors leave owed.
  graph::Reduction reduction = graph::Reduction::Sum;
  /// Multiply-adds, or else elements.
  double work = 0;
};

/// The rule of `op`. Without one, all its tensors are replicated.
std::optional<Rule> getRule(Operation *op);

/// The choice that the types of `op` record.
Choice readChoice(const Rule &rule, Operation *op, const dist::MeshInfo &mesh);

/// Checks that the layouts in the types of `op` obey its rule.
LogicalResult verifyRule(Operation *op, const dist::MeshInfo &mesh);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_RULE_H
