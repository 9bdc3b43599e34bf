//===- WeightCount.cpp - How many bytes of weights each rank holds --------===//

#include "lib/Sharding/WeightCount.h"

#include "lib/Support/Count.h"

namespace suffuse {

std::vector<int64_t> WeightCount::getBytesByRank(const Mesh &mesh) const {
  std::vector<int64_t> totals(mesh.getRankCount());
  for (const auto &[sharding, bytes] : bytesPerElement)
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank)
      if (sharding.isHeldBy(mesh, rank))
        addProduct(totals[rank], bytes,
                   countElements(sharding.getLocalShape(mesh, rank)));
  return totals;
}

} // namespace suffuse
