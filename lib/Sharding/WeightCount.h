//===- WeightCount.h - How many bytes of weights each rank holds ----------===//

#ifndef SUFFUSE_LIB_SHARDING_WEIGHTCOUNT_H
#define SUFFUSE_LIB_SHARDING_WEIGHTCOUNT_H

#include "lib/Sharding/Sharding.h"
#include "lib/Support/Count.h"

#include <map>
#include <set>
#include <string>

namespace suffuse {

class WeightCount {
public:
  void add(const Sharding &weight, int64_t elementBytes) {
    bytesPerElement[weight] += elementBytes;
  }

  /// Both passes of a program list a weight, of which a rank has one copy.
  void add(std::string name, const Sharding &weight, int64_t elementBytes) {
    if (named.emplace(std::move(name), weight).second)
      add(weight, elementBytes);
  }

  std::vector<int64_t> getBytesByRank(const Mesh &mesh) const {
    std::vector<int64_t> totals(mesh.getRankCount());
    for (const auto &[sharding, bytes] : bytesPerElement)
      for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank)
        if (sharding.isHeldBy(mesh, rank))
          addProduct(totals[rank], bytes,
                     countElements(sharding.getLocalShape(mesh, rank)));
    return totals;
  }

private:
  /// Equal blocks of a model have equal shardings.
  std::map<Sharding, int64_t> bytesPerElement;
  std::set<std::pair<std::string, Sharding>> named;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_SHARDING_WEIGHTCOUNT_H
