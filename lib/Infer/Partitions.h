//===- Partitions.h - The algebra of one dimension's shards ---------------===//

#ifndef SUFFUSE_LIB_INFER_PARTITIONS_H
#define SUFFUSE_LIB_INFER_PARTITIONS_H

#include "dialects/Dist/Layout.h"

namespace suffuse {

using Axes = std::vector<int64_t>;

/// The bounds of `torch.chunk` along `axes`.
Partition splitEvenly(const Mesh &mesh, const Axes &axes, int64_t extent);

/// Maps every interval, by a map that keeps their order.
Partition mapIntervals(const Partition &partition,
                       function_ref<Interval(Interval)> map);

/// Moves the inner cuts of a tiling of [0, from) into [0, to).
Partition mapCuts(const Partition &partition, int64_t from, int64_t to,
                  function_ref<int64_t(int64_t)> map);

/// Counts the indices from the other end.
Partition mirror(Partition partition, int64_t extent);

/// Repeats shards of [0, period) until they reach `extent`.
Partition repeat(const Partition &partition, int64_t period, int64_t extent);
/// The indices modulo `period`.
Partition fold(const Partition &partition, int64_t period);

/// Splits by the axes of both, leaving each position what both give it.
Partition refine(const Partition &major, const Partition &minor);
/// Splits by `kept` alone, which are some of the partition's axes.
Partition coarsen(const Mesh &mesh, const Partition &partition,
                  const Axes &kept);
/// Cuts each shard again, along `axes`.
Partition subdivide(const Mesh &mesh, const Partition &partition,
                    const Axes &axes);

/// Whether two lists of partitions differ only in their cuts.
bool haveSameAxes(ArrayRef<Partition> a, ArrayRef<Partition> b);

/// The most indices, and the most intervals, that a shard has.
int64_t getLargest(const Partition &partition);
int64_t countSegments(const Partition &partition);

/// The elements of the largest part that any rank holds.
double countLargestPart(const Sharding &sharding);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_PARTITIONS_H
