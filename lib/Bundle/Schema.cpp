//===- Schema.cpp - Between the bundle's schema and plain C++ -------------===//

#include "lib/Bundle/Schema.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <ranges>

namespace suffuse {

std::unique_ptr<fb::MeshT> toSchema(const Mesh &mesh) {
  auto stored = std::make_unique<fb::MeshT>();
  stored->axis_names = mesh.getNames();
  stored->axis_sizes = mesh.getSizes();
  stored->ranks = mesh.getRanks();
  return stored;
}

std::unique_ptr<fb::ShardingT> toSchema(const Sharding &sharding) {
  auto stored = std::make_unique<fb::ShardingT>();
  stored->shape = sharding.shape;
  stored->root_axes = sharding.rootAxes;
  stored->root_position = sharding.rootPosition;
  for (const Partition &partition : sharding.dims) {
    auto &dim = stored->dims.emplace_back(std::make_unique<fb::PartitionT>());
    dim->axes = partition.axes;
    for (const Shard &shard : partition.shards) {
      for (Interval interval : shard)
        dim->intervals.emplace_back(interval.begin, interval.end);
      dim->ends.push_back(dim->intervals.size());
    }
  }
  return stored;
}

Mesh fromSchema(const fb::MeshT &mesh) {
  return {mesh.axis_names, mesh.axis_sizes, mesh.ranks};
}

static std::span<const fb::Interval> getShard(const fb::PartitionT &partition,
                                              size_t position) {
  size_t begin = position == 0 ? 0 : partition.ends[position - 1],
         end = partition.ends[position];
  if (begin > end || end > partition.intervals.size())
    fail("a shard lies outside its list of intervals");
  return std::span(partition.intervals).subspan(begin, end - begin);
}

Sharding fromSchema(const fb::ShardingT &stored) {
  Sharding sharding{stored.shape, {}, stored.root_axes, stored.root_position};
  for (const auto &dim : stored.dims) {
    Partition &partition = sharding.dims.emplace_back();
    partition.axes = dim->axes;
    for (size_t position = 0; position < dim->ends.size(); ++position) {
      Shard &shard = partition.shards.emplace_back();
      for (const fb::Interval &interval : getShard(*dim, position))
        shard.append({interval.begin(), interval.end()});
    }
  }
  return sharding;
}

namespace {
struct DTypeFacts {
  std::string_view name;
  int64_t size;
};
} // namespace

static DTypeFacts getFacts(fb::DType dtype) {
  constexpr auto facts = std::to_array<DTypeFacts>({{"f32", 4},
                                                    {"bf16", 2},
                                                    {"f16", 2},
                                                    {"f64", 8},
                                                    {"i32", 4},
                                                    {"i64", 8},
                                                    {"bool", 1},
                                                    {"i8", 1},
                                                    {"f8e4m3", 1},
                                                    {"f8e5m2", 1}});
  static_assert(facts.size() == static_cast<size_t>(fb::DType::MAX) + 1);
  return facts[static_cast<size_t>(dtype)];
}

int64_t getElementSize(fb::DType dtype) { return getFacts(dtype).size; }

std::string_view getName(fb::DType dtype) { return getFacts(dtype).name; }

constexpr auto exchangeNames = std::to_array<std::string_view>(
    {"local_slice", "broadcast", "scatter", "gather", "all_gather",
     "halo_exchange", "all_to_all", "send", "all_reduce", "reduce_scatter",
     "reduce", "ring"});
static_assert(exchangeNames.size() ==
              static_cast<size_t>(fb::ExchangeKind::MAX) + 1);

std::string_view getName(fb::ExchangeKind kind) {
  return exchangeNames[static_cast<size_t>(kind)];
}

std::optional<fb::ExchangeKind> findExchangeKind(std::string_view name) {
  for (fb::ExchangeKind kind : fb::EnumValuesExchangeKind())
    if (getName(kind) == name)
      return kind;
  return std::nullopt;
}

std::vector<int64_t> getRowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(),
                      int64_t{1}, std::multiplies());
  return strides;
}

int64_t getSpanBytes(const fb::BufferT &buffer) {
  if (countElements(buffer.shape) == 0)
    return 0;
  int64_t last = 0;
  for (size_t dim = 0; dim < buffer.shape.size(); ++dim)
    last += (buffer.shape[dim] - 1) * buffer.strides[dim];
  return (last + 1) * getElementSize(buffer.dtype);
}

bool isDense(const fb::BufferT &buffer, const std::vector<int64_t> &order) {
  int64_t stride = 1;
  for (int64_t dim : std::views::reverse(order)) {
    if (buffer.shape[dim] != 1 && buffer.strides[dim] != stride)
      return false;
    stride *= buffer.shape[dim];
  }
  return true;
}

int64_t getLocalBytes(const fb::PortT &port, const Mesh &mesh, int64_t rank) {
  if (mesh.getPosition(rank, port.sharding->root_axes) !=
      port.sharding->root_position)
    return 0;
  int64_t bytes = getElementSize(port.dtype);
  for (const auto &partition : port.sharding->dims) {
    int64_t held = 0, position = mesh.getPosition(rank, partition->axes);
    for (const fb::Interval &interval : getShard(*partition, position))
      held += interval.end() - interval.begin();
    bytes *= held;
  }
  return bytes;
}

int64_t getRowCount(const fb::StepTableT &table, std::optional<int64_t> steps) {
  return table.resizable && steps
             ? *steps * table.rows_per_step + table.extra_rows
             : table.steps;
}

void checkSteps(const fb::BundleT &bundle, std::optional<int64_t> steps) {
  if (!steps)
    return;
  if (*steps < 1 || *steps > maxSteps)
    fail("the number of steps must be from 1 to {}, not {}", maxSteps, *steps);
  if (std::ranges::none_of(bundle.tables,
                           [](const auto &table) { return table->resizable; }))
    fail("the number of steps cannot be set: this program has no sampling "
         "loop whose length is left open");
  for (const auto &table : bundle.tables)
    if (int64_t rows = getRowCount(*table, steps); rows < 1 || rows > maxSteps)
      fail("cannot take {} steps: the scheduler would call the model {} times, "
           "and not from 1 to {}",
           *steps, std::max<int64_t>(rows, 0), maxSteps);
}

} // namespace suffuse
