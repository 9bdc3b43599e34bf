//===- Rule.h - How an op's dimensions may be split -----------------------===//
//
// A rule lists an op's factors, which are the loops that one would write for
// it, and binds each dimension of each tensor to the factors that make it up,
// or to none if the dimension is needed whole. A matmul has factors m, n and k:
//
//   [m, k] x [k, n] -> [m, n]        k is reduced
//
// A choice divides each factor among the ranks, and every layout follows from
// it. A binding says which indices one index of the factor touches, which
// covers strides, halos, offsets and the parts of a reshaped dimension.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_RULE_H
#define SUFFUSE_LIB_INFER_RULE_H

#include "lib/Infer/Partitions.h"

namespace suffuse {

struct Factor {
  enum Kind {
    Parallel,
    /// Splitting it leaves partial each result that does not have it, except
    /// along the axes of a ring.
    Reduced,
    /// Splitting it makes the ranks merge their moments first.
    Normalised,
    /// Splitting it makes its shards go round a ring, past every rank.
    Circulated,
  };

  int64_t extent;
  Kind kind = Parallel;
  /// Whether the op needs each shard to be a single interval.
  bool isContiguous = false;

  auto operator<=>(const Factor &) const = default;
};

struct Binding {
  graph::Window window;
  /// For a minor part of a dimension: the window repeats after so many indices.
  int64_t period = 0;
  /// The window counts from the end of the dimension.
  bool isMirrored = false;
  /// In place of the window, what each index touches. Both bounds ascend.
  std::vector<Interval> table;
  int64_t factor = 0;

  Interval getReach(int64_t index) const;
  /// Where to cut the dimension for a shard of the factor that begins here.
  int64_t getCut(int64_t index) const;
  bool isIdentity() const;
  auto operator<=>(const Binding &) const = default;
};

/// An operand or a result of a rule.
struct RuleTensor {
  std::vector<int64_t> shape;
  /// For each dimension, its factors from major to minor.
  std::vector<std::vector<Binding>> dims;
  bool isResult = false;

  bool has(int64_t factor) const;
  auto operator<=>(const RuleTensor &) const = default;
};

struct Choice {
  /// For each factor, shards that hold each index exactly once.
  std::vector<Partition> factors;
  /// Along these the op runs on the root alone.
  Axes rootAxes;
  /// Along these it works on terms, which stay terms.
  Axes partialAxes;

  auto operator<=>(const Choice &) const = default;
};

struct Rule {
  /// Every dimension is needed whole until it is bound.
  Rule(TypeRange operandTypes, TypeRange resultTypes);
  /// The rule under which all tensors have one layout.
  static Rule elementwise(TypeRange operandTypes, TypeRange resultTypes);

  /// Gives all tensors one layout, with a factor for each dimension.
  void bindAlike();

  /// The choice that splits nothing.
  Choice getReplicated() const;

  /// Whether `choice` leaves `axis` free to split `factor`.
  bool hasRoom(const Choice &choice, int64_t factor, int64_t axis) const;

  /// The ways to take over those splits of `layout` that `choice` has room for.
  /// Cuts that cannot be kept are evened out.
  SmallVector<Choice> adopt(const Mesh &mesh, const Choice &choice,
                            const RuleTensor &tensor,
                            const dist::Layout &layout) const;

  /// The layout that `tensor` must have, halos and all.
  dist::Layout getLayout(const Choice &choice, const RuleTensor &tensor) const;

  /// The layout without overlaps or gaps that is closest to it.
  dist::Layout getAligned(const Choice &choice, const RuleTensor &tensor) const;

  /// An upper bound on the intervals that one dimension of a layout has.
  double countIntervals(const Choice &choice) const;

  /// The busiest rank's fraction of the work.
  double getShare(const Choice &choice) const;

  /// The axes that split factors of this kind.
  Axes getAxes(const Choice &choice, Factor::Kind kind) const;

  auto operator<=>(const Rule &) const = default;

  std::vector<Factor> factors;
  /// The operands, then the results.
  std::vector<RuleTensor> tensors;
  /// What the reduced factors leave owed.
  graph::Reduction reduction = graph::Reduction::Sum;
  /// Multiply-adds for a product, and elements otherwise.
  double work = 0;
  bool isProduct = false;
  /// Whether strict mode keeps its normalised factors whole.
  bool isStrictNorm = false;
  /// Whether it may work on the terms of partial sums.
  bool addsTerms = false;
};

/// None for an op whose tensors are all replicated, and for one that is no
/// `ShardingRuleOpInterface`.
std::optional<Rule> getRule(Operation *op);

/// Whether `op` normalises elements of several ranks, and lacks their moments.
bool mustMergeMoments(graph::NormOp op, const dist::MeshInfo &mesh);

/// Checks that the layouts in the types of `op` obey its rule.
LogicalResult verifyRule(Operation *op, const dist::MeshInfo &mesh);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_RULE_H
