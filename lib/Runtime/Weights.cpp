//===- Weights.cpp - Takes a program's weights as they are given ----------===//

#include "lib/Runtime/Weights.h"

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Formats/ScaleKeys.h"
#include "lib/Runtime/Parts.h"
#include "lib/Support/Fail.h"
#include "lib/Support/ScaleName.h"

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

GivenWeights selectWeights(const GivenWeights &given, std::span<const Port> all,
                           std::span<const Port> some) {
  std::set<std::string> others;
  for (const auto &[key, tensor] : given)
    others.insert(key);
  for (const Port &port : all)
    others.erase(port.name);
  ScaleKeys keys(std::move(others));
  GivenWeights selected;
  for (const Port &port : some) {
    auto found = given.find(port.name);
    if (found == given.end())
      continue;
    selected.insert(*found);
    if (std::optional<fb::DType> dtype = found->second.dtype;
        dtype && isQuantized(*dtype))
      if (std::optional<std::string> key = keys.find(port.name))
        selected.insert(*given.find(*key));
  }
  return selected;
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

namespace {
/// Finds what each of a bundle's weights is made of, by its name.
class Matcher {
public:
  Matcher(const fb::BundleT &bundle, const GivenWeights &weights)
      : weights(weights) {
    for (const auto &port : bundle.weights)
      ports.emplace(port->name, port.get());
    for (const auto &[name, port] : ports)
      if (isQuantized(port->dtype) && ports.contains(getScaleName(name)))
        scaled.insert(getScaleName(name));
    std::set<std::string> others;
    for (const auto &[key, tensor] : weights)
      if (!ports.contains(key) || scaled.contains(key))
        others.insert(key);
    ScaleKeys keys(std::move(others));
    for (const auto &[name, port] : ports) {
      // One is enough, since all weights of such a checkpoint are alike.
      if (const GivenWeight *given = findGiven(name);
          !given || !given->dtype || isQuantized(*given->dtype))
        keys.refuseUnreadFormats(name);
      try {
        match(*port, keys);
      } catch (const Error &error) {
        problems.insert(error.what());
      }
    }
  }

  void check(bool needsAll) {
    std::vector<std::string> missing, unused;
    for (const auto &[name, port] : ports)
      if (needsAll && !used.contains(name) && !scaled.contains(name))
        missing.push_back(fmt::format("'{}'", name));
    for (const auto &[key, tensor] : weights)
      if (!used.contains(key))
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

  /// With whether the port is that of the source's scales.
  std::map<std::string, std::pair<std::shared_ptr<WeightSource>, bool>> sources;

private:
  const GivenWeight *findGiven(const std::string &key) const {
    auto entry = weights.find(key);
    return entry == weights.end() ? nullptr : &entry->second;
  }

  static bool isReady(const GivenWeight *given, const fb::PortT &port) {
    return given && given->dtype == port.dtype &&
           given->shape == port.sharding->shape;
  }

  /// Assumes that a weight comes before its scales, as their names do.
  void match(const fb::PortT &port, const ScaleKeys &keys) {
    const std::string &name = port.name;
    if (sources.contains(name))
      return;
    const fb::PortT *scalePort = scaled.contains(getScaleName(name))
                                     ? ports.at(getScaleName(name))
                                     : nullptr;
    const GivenWeight *given = findGiven(name);
    if (!given)
      return;
    used.insert(name);
    std::optional<std::string> key;
    if (given->dtype && isQuantized(*given->dtype))
      key = keys.find(name);
    const GivenWeight *scales = key ? findGiven(*key) : nullptr;
    if (key)
      used.insert(*key);
    // As two plain weights, they may lie on a GPU or be parts.
    if (scalePort && key == scalePort->name && isReady(given, port) &&
        isReady(scales, *scalePort)) {
      scales = nullptr;
      scalePort = nullptr;
    }
    auto source =
        std::make_shared<WeightSource>(port, scalePort, *given, scales);
    sources[name] = {source, false};
    if (scalePort)
      sources[scalePort->name] = {source, true};
  }

  const GivenWeights &weights;
  std::map<std::string, const fb::PortT *> ports;
  /// Keys that were given, and the ports of scales.
  std::set<std::string> used, scaled;
  std::set<std::string> problems;
};
} // namespace

WeightReader::WeightReader(const fb::BundleT &bundle,
                           const GivenWeights &weights, bool needsAll,
                           std::optional<int64_t> rank)
    : bundle(bundle) {
  Matcher matcher(bundle, weights);
  matcher.check(needsAll);
  Mesh mesh = fromSchema(*bundle.mesh);
  std::map<std::pair<std::string, Ranges>, std::shared_ptr<Value>> known;
  for (const auto &port : bundle.weights) {
    std::shared_ptr<Value> &value = values.emplace_back();
    auto found = matcher.sources.find(port->name);
    if (found == matcher.sources.end())
      continue;
    const auto &[source, isScales] = found->second;
    const GivenWeight &given = source->given;
    bool isInMemory = !given.read && source->isAsGiven() && !isScales;
    Part part = rank && (given.partElements || !isInMemory)
                    ? findPart(*port, mesh, *rank)
                    : makeWholePart(port->sharding->shape);
    std::shared_ptr<Value> &shared = known[{port->name, part.ranges}];
    if (!shared)
      shared.reset(new Value{source, isScales, std::move(part)});
    value = shared;
  }
}

const GivenWeight *WeightReader::find(size_t index) const {
  return values[index] ? &values[index]->source->given : nullptr;
}

std::string WeightReader::getIdentity(size_t index) const {
  const Value &value = *values[index];
  const std::string &identity = value.source->given.identity;
  if (identity.empty())
    return {};
  return fmt::format("{}{}{}", identity, value.source->describe(),
                     value.isScales ? " scales" : "");
}

Holding WeightReader::getHolding(size_t index) const {
  return values[index]->part.shape == bundle.weights[index]->sharding->shape
             ? Holding::Whole
             : Holding::Part;
}

int64_t WeightReader::countBytes(size_t index) const {
  return countElements(values[index]->part.shape) *
         getElementSize(bundle.weights[index]->dtype);
}

SharedBytes WeightReader::read(size_t index) {
  auto &[source, isScales, part, mutex, held] = *values[index];
  if (countBytes(index) == 0)
    return {};
  std::scoped_lock lock(mutex);
  SharedBytes value = held.lock();
  if (!value)
    held = value =
        isScales ? source->readScales(part) : source->readValues(part);
  return value;
}

} // namespace suffuse::runtime
