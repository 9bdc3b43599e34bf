//===- Pooling.h - How ranks share a weight that they all need ------------===//

#ifndef SUFFUSE_LIB_INFER_POOLING_H
#define SUFFUSE_LIB_INFER_POOLING_H

#include "lib/Infer/Partitions.h"

namespace suffuse {

/// On the gather of a weight that has been put where it should start.
inline constexpr StringLiteral prefetchedAttrName = "dist.prefetched";

/// The axes along which ranks have equal parts, other than that of stages.
Axes findReplicatedAxes(const Mesh &mesh, const Sharding &layout,
                        std::optional<int64_t> stageAxis);

/// Whether `op` only rearranges, converts or scales elements, so that a weight
/// is about as large after it as before.
bool passesWeightOn(Operation *op);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_POOLING_H
