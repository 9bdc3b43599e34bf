//===- Weights.cpp - Takes a program's weights as they are given ----------===//

#include "lib/Runtime/Weights.h"

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Formats/Convert.h"
#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

#include <set>

namespace suffuse::runtime {

GivenWeights listWeights(const Checkpoint &checkpoint,
                         const std::string &origin) {
  GivenWeights weights;
  for (const auto &[name, tensor] : checkpoint.tensors)
    weights.emplace(name, GivenWeight{tensor, {}, {}, origin + name});
  return weights;
}

/// Only the host converts.
static bool fits(const GivenWeight &tensor, const fb::PortT &port) {
  return tensor.dtype && tensor.shape == port.sharding->shape &&
         (*tensor.dtype == port.dtype ||
          (!tensor.gpu && isFloat(*tensor.dtype) && isFloat(port.dtype)));
}

/// Says what a file with other names has instead.
static std::string describeUnused(const std::vector<std::string> &keys) {
  constexpr size_t mostShown = 20;
  size_t shown = std::min(keys.size(), mostShown);
  std::string text =
      fmt::format("unused key{} '{}'", keys.size() == 1 ? "" : "s",
                  fmt::join(std::span(keys).first(shown), "', '"));
  return shown == keys.size()
             ? text
             : fmt::format("{} and {} more", text, keys.size() - shown);
}

WeightReader::WeightReader(const fb::BundleT &bundle,
                           const GivenWeights &weights, bool needsAll,
                           bool ranksShare)
    : bundle(bundle), ranksShare(ranksShare) {
  std::set<std::string> missing, problems;
  for (const auto &port : bundle.weights) {
    auto entry = weights.find(port->name);
    if (entry == weights.end()) {
      if (needsAll)
        missing.insert(fmt::format("'{}'", port->name));
      continue;
    }
    const GivenWeight &tensor = entries[port->name].given = entry->second;
    if (!fits(tensor, *port))
      problems.insert(fmt::format(
          "weight '{}' should be {}, but is {}", port->name,
          describeTensor(getName(port->dtype), port->sharding->shape),
          describeTensor(tensor.typeName, tensor.shape)));
  }
  std::vector<std::string> unused;
  for (const auto &[key, tensor] : weights)
    if (!entries.contains(key))
      unused.push_back(key);
  if (!missing.empty())
    problems.insert(
        fmt::format("missing weight{} {}{}", missing.size() == 1 ? "" : "s",
                    fmt::join(missing, ", "),
                    unused.empty() ? "" : "; " + describeUnused(unused)));
  if (!needsAll && !unused.empty())
    problems.insert(describeUnused(unused));
  if (!problems.empty())
    fail("{}", fmt::join(problems, "; "));
}

const GivenWeight *WeightReader::find(size_t index) const {
  auto entry = entries.find(bundle.weights[index]->name);
  return entry == entries.end() ? nullptr : &entry->second.given;
}

std::shared_ptr<const std::byte> WeightReader::read(size_t index) {
  const fb::PortT &port = *bundle.weights[index];
  auto &[stored, mutex, held] = entries.at(port.name);
  std::scoped_lock lock(mutex);
  std::shared_ptr<const std::byte> value = held.lock();
  if (value)
    return value;

  size_t size = stored.countGiven() * getElementSize(*stored.dtype);
  if (stored.read) {
    Allocation memory = allocateHostMemory(size);
    stored.read({memory.get(), size});
    value = std::move(memory);
  } else {
    // The caller keeps it alive.
    value = {std::shared_ptr<void>(), stored.bytes.data()};
  }
  if (stored.dtype != port.dtype) {
    try {
      auto converted = std::make_shared<std::vector<std::byte>>(
          convertFloats({value.get(), size}, *stored.dtype, port.dtype));
      value = {converted, converted->data()};
    } catch (const Error &error) {
      fail("weight '{}': {}", port.name, error.what());
    }
  }
  held = value;
  return value;
}

bool WeightReader::isFreeToHold(size_t index) const {
  const fb::PortT &port = *bundle.weights[index];
  const GivenWeight &stored = *find(index);
  return ranksShare || (!stored.read && stored.dtype == port.dtype);
}

} // namespace suffuse::runtime
