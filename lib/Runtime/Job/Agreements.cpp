//===- Agreements.cpp - What the processes of a job must agree on ---------===//

#include "lib/Runtime/Job/Agreements.h"

#include "lib/Runtime/StridedCopy.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <array>
#include <set>

namespace suffuse::runtime {

std::string hashBytes(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

std::vector<Piece> findSharedBoxes(const fb::PortT &port, const Mesh &mesh,
                                   int64_t rank) {
  Sharding sharding = fromSchema(*port.sharding);
  auto overlaps = [](const Partition &partition) {
    int64_t indices = 0;
    for (const Shard &shard : partition.shards)
      indices += sizeOf(shard);
    return indices > sizeOf(unite(partition.shards));
  };
  std::vector<int64_t> named = sharding.rootAxes;
  for (const Partition &partition : sharding.dims)
    named.insert(named.end(), partition.axes.begin(), partition.axes.end());
  if (mesh.getSize(named) == mesh.getRankCount() &&
      std::ranges::none_of(sharding.dims, overlaps))
    return {};

  Part part = findPart(port, mesh, rank);
  for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
    std::set<int64_t> cuts;
    for (const Shard &shard : sharding.dims[dim].shards)
      for (Interval interval : shard)
        cuts.insert({interval.begin, interval.end});
    for (auto [begin, end] : std::exchange(part.ranges[dim], {}))
      for (auto cut = cuts.find(begin); *cut < end; ++cut)
        part.ranges[dim].emplace_back(*cut, *std::next(cut));
  }
  return listPieces(part);
}

Agreements listTensorAgreements(std::string_view role, const fb::PortT &port,
                                const InputTensor &input, const Part &part,
                                std::span<const Piece> sharedBoxes) {
  std::string name = fmt::format("the hash of {} '{}'", role, port.name);
  if (input.holding == Holding::Whole)
    return {{name, hashBytes(input.bytes)}};
  Agreements agreements;
  for (Piece box : sharedBoxes) {
    std::string place = box.shape == port.sharding->shape
                            ? name
                            : fmt::format("{} from [{}] on", name,
                                          fmt::join(box.sourceStart, ", "));
    box.sourceStart =
        std::exchange(box.targetStart, std::vector<int64_t>(box.shape.size()));
    StridedCopy plan(box, getRowMajorStrides(part.shape),
                     getRowMajorStrides(box.shape), getElementSize(port.dtype));
    std::vector<std::byte> bytes(plan.getByteCount());
    plan.run(bytes.data(), input.bytes.data());
    agreements.emplace_back(place, hashBytes(bytes));
  }
  return agreements;
}

Agreements listCallAgreements(const fb::BundleT &bundle,
                              std::span<const InputTensor> inputs,
                              std::span<const OutputTensor> outputs,
                              const CallOptions &options) {
  std::vector<int64_t> steps;
  for (const auto &table : bundle.tables)
    if (table->resizable)
      steps.push_back(getRowCount(*table, options.steps));
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  Agreements agreements = {
      {"the seed", fmt::to_string(options.seed)},
      {"the number of steps", fmt::to_string(fmt::join(steps, " and "))},
      {"tracing", options.traces ? "on" : "off"},
      {"the check for finite values", options.checksFinite ? "on" : "off"}};
  if (!bundle.state.empty())
    agreements.emplace_back(
        "the state", fmt::format("number {}, {}", options.state,
                                 options.resetsState ? "reset" : "going on"));

  auto addHoldings = [&](std::string_view role, const auto &ports,
                         const auto &tensors) {
    constexpr std::array names = {"whole everywhere", "whole at the root",
                                  "in parts"};
    for (size_t i = 0; i < ports.size(); ++i)
      agreements.emplace_back(fmt::format("{} '{}'", role, ports[i]->name),
                              names[static_cast<size_t>(tensors[i].holding)]);
  };
  addHoldings("input", bundle.inputs, inputs);
  addHoldings("output", bundle.outputs, outputs);
  return agreements;
}

} // namespace suffuse::runtime
