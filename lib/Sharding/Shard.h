//===- Shard.h - What one rank holds of one dimension ---------------------===//

#ifndef SUFFUSE_LIB_SHARDING_SHARD_H
#define SUFFUSE_LIB_SHARDING_SHARD_H

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace suffuse {

/// The indices [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  auto operator<=>(const Interval &) const = default;
};

/// Ascending intervals that neither touch nor are empty, stored one after the
/// other. A layout has a shard for each rank, and nearly all have one or two
/// intervals, so those need no allocation. The runtime cannot use LLVM's
/// vector.
class Shard {
public:
  Shard() = default;
  Shard(std::initializer_list<Interval> intervals) {
    for (Interval interval : intervals)
      append(interval);
  }

  size_t size() const { return many.empty() ? count : many.size(); }
  bool empty() const { return size() == 0; }
  const Interval *begin() const {
    return many.empty() ? few.data() : many.data();
  }
  const Interval *end() const { return begin() + size(); }
  Interval *begin() { return many.empty() ? few.data() : many.data(); }
  Interval *end() { return begin() + size(); }
  Interval front() const { return *begin(); }
  Interval back() const { return end()[-1]; }

  void append(Interval interval) {
    if (count < few.size()) {
      few[count++] = interval;
      return;
    }
    if (many.empty())
      many.assign(few.begin(), few.end());
    many.push_back(interval);
  }

  bool operator==(const Shard &other) const {
    return std::ranges::equal(*this, other);
  }
  auto operator<=>(const Shard &other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(),
                                                  other.end());
  }

private:
  std::array<Interval, 2> few;
  size_t count = 0;
  /// All of the intervals, once they are more.
  std::vector<Interval> many;
};

int64_t sizeOf(const Shard &shard);
/// Adds an interval that begins no earlier than the shard's last one does.
void extend(Shard &shard, Interval interval);
/// The indices that any of `shards` holds. Their intervals may be in any order.
Shard unite(std::span<const Shard> shards);
Shard intersect(const Shard &a, const Shard &b);
/// The size of the intersection.
int64_t countShared(const Shard &a, const Shard &b);

/// Cuts [0, extent) as `torch.chunk` does. Shards past the end are empty.
std::vector<Shard> chunk(int64_t extent, int64_t count);

} // namespace suffuse

#endif // SUFFUSE_LIB_SHARDING_SHARD_H
