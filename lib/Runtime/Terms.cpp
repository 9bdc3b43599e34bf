//===- Terms.cpp - What the processes of a job must agree on --------------===//

#include "lib/Runtime/Terms.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <array>

namespace suffuse::runtime {

std::string hashBytes(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

Terms listWeightTerms(const fb::BundleT &bundle,
                      std::span<const TensorView> weights) {
  constexpr size_t sampleBytes = 256;
  Terms terms;
  for (size_t i = 0; i < weights.size(); ++i) {
    std::span<const std::byte> bytes = weights[i].bytes;
    terms.emplace_back(
        fmt::format("the hash of weight '{}'", bundle.weights[i]->name),
        hashBytes(bytes.first(std::min(bytes.size(), sampleBytes))));
    if (weights[i].file)
      weights[i].file->release(bytes);
  }
  return terms;
}

Terms listCallTerms(const fb::BundleT &bundle,
                    std::span<const InputTensor> inputs,
                    std::span<const OutputTensor> outputs,
                    const CallOptions &options) {
  std::vector<int64_t> steps;
  for (const auto &table : bundle.tables)
    if (table->resizable)
      steps.push_back(getRowCount(*table, options.steps));
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  Terms terms = {
      {"the seed", fmt::to_string(options.seed)},
      {"the number of steps", fmt::to_string(fmt::join(steps, " and "))},
      {"tracing", options.traces ? "on" : "off"},
      {"the check for finite values", options.checksFinite ? "on" : "off"}};

  auto addHoldings = [&](std::string_view role, const auto &ports,
                         const auto &tensors) {
    constexpr std::array names = {"whole everywhere", "whole at the root",
                                  "in parts"};
    for (size_t i = 0; i < ports.size(); ++i)
      terms.emplace_back(fmt::format("{} '{}'", role, ports[i]->name),
                         names[static_cast<size_t>(tensors[i].holding)]);
  };
  addHoldings("input", bundle.inputs, inputs);
  addHoldings("output", bundle.outputs, outputs);
  return terms;
}

} // namespace suffuse::runtime
