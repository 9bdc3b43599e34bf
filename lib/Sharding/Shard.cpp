//===- Shard.cpp - What one rank holds of one dimension -------------------===//

#include "lib/Sharding/Shard.h"

namespace suffuse {

int64_t sizeOf(const Shard &shard) {
  int64_t size = 0;
  for (Interval interval : shard)
    size += interval.size();
  return size;
}

void extend(Shard &shard, Interval interval) {
  if (interval.size() <= 0)
    return;
  if (shard.empty() || shard.back().end < interval.begin)
    shard.append(interval);
  else
    shard.end()[-1].end = std::max(shard.back().end, interval.end);
}

Shard unite(std::span<const Shard> shards) {
  std::vector<Interval> all;
  Shard united;
  for (const Shard &shard : shards)
    all.insert(all.end(), shard.begin(), shard.end());
  if (!std::ranges::is_sorted(all))
    std::ranges::sort(all);
  for (Interval interval : all)
    extend(united, interval);
  return united;
}

static void forEachShared(const Shard &a, const Shard &b, auto visit) {
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    Interval shared{std::max(i->begin, j->begin), std::min(i->end, j->end)};
    if (shared.size() > 0)
      visit(shared);
    ++(i->end < j->end ? i : j);
  }
}

Shard intersect(const Shard &a, const Shard &b) {
  Shard result;
  forEachShared(a, b, [&](Interval shared) { result.append(shared); });
  return result;
}

int64_t countShared(const Shard &a, const Shard &b) {
  int64_t count = 0;
  forEachShared(a, b, [&](Interval shared) { count += shared.size(); });
  return count;
}

std::vector<Shard> chunk(int64_t extent, int64_t count) {
  std::vector<Shard> shards(count);
  int64_t size = extent / count + (extent % count != 0);
  for (int64_t i = 0, begin = 0; begin < extent; ++i) {
    int64_t end = begin + std::min(size, extent - begin);
    shards[i] = {{begin, end}};
    begin = end;
  }
  return shards;
}

} // namespace suffuse
