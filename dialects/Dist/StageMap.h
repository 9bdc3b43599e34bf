//===- StageMap.h - Which stage computes each value -----------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_STAGEMAP_H
#define SUFFUSE_DIALECTS_DIST_STAGEMAP_H

#include "dialects/Dist/Dist.h"

namespace suffuse {

/// A `dist.stage` sets the stage of its result, and any other op is in the
/// latest stage among its operands. What comes from no stage has none: inputs,
/// weights, noise, the state that a loop carries, and all that is computed from
/// those alone.
class StageMap {
public:
  explicit StageMap(Operation *root);

  std::optional<int64_t> get(Value value) const { return stages.lookup(value); }
  /// The latest among the operands.
  std::optional<int64_t> get(Operation *op) const;

private:
  /// Raises the stage of `value` to that of `source`.
  void follow(Value value, Value source);

  DenseMap<Value, std::optional<int64_t>> stages;
};

/// Whether `root` holds a `dist.stage`.
bool hasStages(Operation *root);

} // namespace suffuse

#endif // SUFFUSE_DIALECTS_DIST_STAGEMAP_H
