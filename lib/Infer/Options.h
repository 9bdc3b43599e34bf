//===- Options.h - The choices that are worth weighing --------------------===//
//
// There are far too many choices to try, since any cut may lie anywhere. So
// they are proposed: from the layouts that neighbours have, and by small
// changes. Nodes with equal rules share their proposals, which makes a model of
// 40 equal blocks cost little more than one.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_OPTIONS_H
#define SUFFUSE_LIB_INFER_OPTIONS_H

#include "lib/Infer/CostModel.h"
#include "lib/Infer/Problem.h"

#include <map>

namespace suffuse {

/// A choice, with all that follows from it.
struct Option {
  const Choice *choice = nullptr;
  /// For each tensor, its type, and the one to suggest to neighbours.
  SmallVector<Type> types, offers;
  /// Of one run, and of holding all its tensors.
  double cost = 0, memoryCost = 0;
  /// The busiest rank's fraction of the work.
  double share = 1;
  /// Whether some rank gets none of the work.
  bool hasIdleRank = false;
};

using Options = SmallVector<const Option *>;

/// The options of all nodes that have the same rule and element types.
class Family {
public:
  Family(const Node &node, CostModel &model);

  /// Null if its layouts would have too many segments.
  const Option *get(const Choice &choice);
  const Option *getReplicated() { return get(rule.getReplicated()); }

  /// Those that suit a neighbour which offers a layout for `tensor`.
  const Options &follow(size_t tensor, Type offer);
  /// Those that move an offered axis elsewhere, since it needs traffic here.
  const Options &divert(size_t tensor, Type offer);
  /// Those that add to `option` what it has room for of another offer.
  const Options &complete(const Option *option, size_t tensor, Type offer);
  /// Those that put one of the usable axes, or all, on another factor.
  const Options &vary(const Option *option);
  /// `option`, but with the splits that `pinned` has.
  const Option *conform(const Option *option, const Option *pinned);
  /// Each way to give the usable axes to factors, with even splits.
  const Options &getAllEven();

private:
  void propose(Options &options, const Choice &choice);
  void proposeMoves(Options &options, const Choice &choice, const Axes &axes,
                    bool mayReduce);
  bool isSegment(ArrayRef<Binding> bindings, int64_t extent) const;
  bool mayGain(const Choice &choice, const RuleTensor &tensor,
               const dist::Layout &layout) const;
  Choice without(Choice choice, const Axes &axes) const;
  Choice makeEven(Choice choice) const;
  Choice withSegment(Choice choice, const RuleTensor &tensor,
                     const dist::Layout &layout) const;

  Rule rule;
  SmallVector<Type> elements;
  CostModel &model;
  const dist::MeshInfo &mesh;
  std::map<Choice, Option> known;
  DenseMap<std::pair<size_t, Type>, Options> followers, diversions;
  DenseMap<std::tuple<const Option *, size_t, Type>, Options> completions;
  DenseMap<const Option *, Options> variations;
  Options allEven;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_OPTIONS_H
