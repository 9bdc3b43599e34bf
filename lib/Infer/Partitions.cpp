//===- Partitions.cpp - The algebra of one dimension's shards -------------===//

#include "lib/Infer/Partitions.h"

using namespace suffuse;

Partition suffuse::splitEvenly(const Mesh &mesh, const Axes &axes,
                               int64_t extent) {
  return {axes, chunk(extent, mesh.getSize(axes))};
}

static Partition mapShards(const Partition &partition,
                           function_ref<void(const Shard &, Shard &)> map) {
  Partition mapped{partition.axes, std::vector<Shard>(partition.shards.size())};
  for (auto [shard, result] : llvm::zip(partition.shards, mapped.shards))
    map(shard, result);
  return mapped;
}

Partition suffuse::mapIntervals(const Partition &partition,
                                function_ref<Interval(Interval)> map) {
  return mapShards(partition, [&](const Shard &shard, Shard &result) {
    for (Interval interval : shard)
      extend(result, map(interval));
  });
}

Partition suffuse::mapCuts(const Partition &partition, int64_t from, int64_t to,
                           function_ref<int64_t(int64_t)> map) {
  auto move = [&](int64_t cut) -> int64_t {
    if (cut == 0 || cut == from)
      return cut == 0 ? 0 : to;
    return std::clamp<int64_t>(map(cut), 0, to);
  };
  return mapIntervals(partition, [&](Interval interval) {
    return Interval{move(interval.begin), move(interval.end)};
  });
}

Partition suffuse::mirror(Partition partition, int64_t extent) {
  for (Shard &shard : partition.shards) {
    std::ranges::reverse(shard);
    for (Interval &interval : shard)
      interval = {extent - interval.end, extent - interval.begin};
  }
  return partition;
}

Partition suffuse::repeat(const Partition &partition, int64_t period,
                          int64_t extent) {
  return mapShards(partition, [&](const Shard &shard, Shard &result) {
    for (int64_t start = 0; start < extent && !shard.empty(); start += period)
      for (Interval interval : shard)
        extend(result, {start + interval.begin, start + interval.end});
  });
}

Partition suffuse::fold(const Partition &partition, int64_t period) {
  return mapShards(partition, [&](const Shard &shard, Shard &result) {
    for (Interval interval : shard) {
      int64_t begin = interval.begin % period, end = begin + interval.size();
      result.append({begin, std::min(end, period)});
      result.append({0, std::min(end - period, period)});
    }
    result = unite({&result, 1});
  });
}

Partition suffuse::refine(const Partition &major, const Partition &minor) {
  Partition refined{major.axes};
  llvm::append_range(refined.axes, minor.axes);
  for (const Shard &outer : major.shards)
    for (const Shard &inner : minor.shards)
      refined.shards.push_back(intersect(outer, inner));
  return refined;
}

Partition suffuse::coarsen(const Mesh &mesh, const Partition &partition,
                           const Axes &kept) {
  if (kept == partition.axes)
    return partition;
  Partition coarse{kept, std::vector<Shard>(mesh.getSize(kept))};
  for (auto [position, shard] : llvm::enumerate(partition.shards)) {
    int64_t rank = mesh.move(0, partition.axes, position);
    for (Interval interval : shard)
      coarse.shards[mesh.getPosition(rank, kept)].append(interval);
  }
  for (Shard &shard : coarse.shards)
    shard = unite({&shard, 1});
  return coarse;
}

Partition suffuse::subdivide(const Mesh &mesh, const Partition &partition,
                             const Axes &axes) {
  Partition fine{partition.axes};
  llvm::append_range(fine.axes, axes);
  for (const Shard &shard : partition.shards) {
    for (const Shard &stored : chunk(sizeOf(shard), mesh.getSize(axes))) {
      Shard &part = fine.shards.emplace_back();
      int64_t start = 0;
      for (Interval held : shard) {
        for (Interval own : intersect(stored, {{start, start + held.size()}}))
          part.append(
              {own.begin - start + held.begin, own.end - start + held.begin});
        start += held.size();
      }
    }
  }
  return fine;
}

bool suffuse::haveSameAxes(ArrayRef<Partition> a, ArrayRef<Partition> b) {
  return std::ranges::equal(a, b, {}, &Partition::axes, &Partition::axes);
}

int64_t suffuse::getLargest(const Partition &partition) {
  int64_t largest = 0;
  for (const Shard &shard : partition.shards)
    largest = std::max(largest, sizeOf(shard));
  return largest;
}

int64_t suffuse::countSegments(const Partition &partition) {
  int64_t most = 0;
  for (const Shard &shard : partition.shards)
    most = std::max<int64_t>(most, std::ssize(shard));
  return most;
}

double suffuse::countLargestPart(const Sharding &sharding) {
  double count = 1;
  for (const Partition &partition : sharding.dims)
    count *= getLargest(partition);
  return count;
}
