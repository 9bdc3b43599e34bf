//===- CostModel.h - What a plan costs ------------------------------------===//
//
// The unit is a byte that the busiest rank sends over an ordinary link, which
// is taken to move one byte for every 256 multiply-adds. At that price light
// ops follow their data, and cuts are evened out only for heavy ones. A product
// of data that the user split pays 16 times as much for what its busiest rank
// does beyond one and a half shares, so that even a small model is not quietly
// gathered. Latency, copies and memory only break ties, until the user gives
// link figures or a memory limit.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_COSTMODEL_H
#define SUFFUSE_LIB_INFER_COSTMODEL_H

#include "lib/Infer/Problem.h"

#include <map>

namespace suffuse {

struct CostSettings {
  /// The multiply-adds that a rank does in a second.
  double workRate = 2.5e11;
  /// What a byte of a rank's memory costs.
  double memoryPrice = 0;
  /// The share of the replicated weights that will be gathered for each use.
  double pooled = 0;
  /// Whether only the program may ask for a reshard.
  bool isStrict = false;
  /// Whether to split over axes that no pinned layout names.
  bool isAuto = false;
  /// The axis that stages lie along, which no layout may use.
  std::optional<int64_t> stageAxis;
};

/// A layout in which some node wants a value.
struct Need {
  Type type;
  /// Whether the program asks for it.
  bool isWritten = false;

  bool operator==(const Need &) const = default;
};

struct Reshard {
  Type from, to;
};

class CostModel {
public:
  CostModel(const dist::MeshInfo &mesh, CostSettings settings,
            ArrayRef<Node> nodes);

  /// The axes that the search may split over of its own accord.
  Axes getUsableAxes() const;

  /// One run of an op: its work, and what it sends by itself.
  double getOwnCost(const Rule &rule, const Choice &choice,
                    ArrayRef<Type> types) const;
  /// What is added to that if the work should be spread over `ranks`,
  /// and the busiest has far more than its share. A split that the search has
  /// chosen itself is allowed no excess at all if it leaves a rank idle.
  double getIdleCost(double work, double share, double ranks,
                     bool hasIdleRank) const;
  /// The largest part of a tensor, for as long as the program runs.
  double getMemoryCost(Type type) const;
  /// What pooling adds to that, or saves, for a weight that is used so often.
  double getPoolingCost(Type weight, double uses) const;

  /// The cheapest sequence that gives a value every layout in `needs`, none of
  /// which is partial unless it is `from`.
  SmallVector<Reshard> planReshards(Type from, ArrayRef<Need> needs);
  /// What that sequence costs. Infinite if there is none.
  double getReshardCost(Type from, ArrayRef<Need> needs);

  struct Quote {
    double cost = 0;
    /// Whether only the bounds of the shards change.
    bool keepsAxes = true;
  };
  /// The same for a single need, remembered.
  Quote getQuote(Type from, Need need);

  const dist::MeshInfo &mesh;
  const CostSettings settings;

private:
  struct Step {
    double cost;
    bool isLocal;
  };

  double getTrafficCost(const Axes &axes, double bytes,
                        double collectives = 1) const;
  bool isUnaskedHalo(const dist::Layout &from, const dist::Layout &to) const;
  Step getStep(Type from, Type to);
  /// The layout to pass through on the way, or null.
  Type findStopover(Type from, Type to);
  Type unite(ArrayRef<Type> types) const;

  /// By mesh axis, the dimensions that it splits in pinned layouts.
  std::map<int64_t, Dims> pinnedDims;
  DenseMap<std::pair<Type, Type>, Step> steps;
  DenseMap<std::pair<Type, Type>, Type> stopovers;
  DenseMap<std::pair<Type, Type>, Quote> quotes[2];
};

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_COSTMODEL_H
