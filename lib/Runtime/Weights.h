//===- Weights.h - Takes weights as they are given, and keeps one copy ----===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTS_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTS_H

#include "lib/Runtime/Device.h"
#include "lib/Runtime/WeightSource.h"

namespace suffuse::runtime {

/// By name, since a weight may be listed once for each of its shardings.
using GivenWeights = std::map<std::string, GivenWeight>;

/// `origin` and a tensor's name are that tensor's identity.
GivenWeights listWeights(const Checkpoint &checkpoint,
                         const std::string &origin);

/// Of what was given for `all` of a program's weights, that for `some`.
GivenWeights selectWeights(const GivenWeights &given, std::span<const Port> all,
                           std::span<const Port> some);

/// Hands out the weights, one at a time and to any thread. What must be read or
/// converted is in memory only while someone holds it.
class WeightReader {
public:
  /// A failure names every weight that is unfit, or missing if `needsAll`. A
  /// process that has one `rank` of a job reads only that rank's parts.
  WeightReader(const fb::BundleT &bundle, const GivenWeights &weights,
               bool needsAll, std::optional<int64_t> rank);

  /// What `Bundle.weights[index]` is made of. Null if that was not given.
  const GivenWeight *find(size_t index) const;
  /// Equal for equal values, unless it is empty.
  std::string getIdentity(size_t index) const;
  /// In its type. Owns nothing if the caller does.
  SharedBytes read(size_t index);
  /// Whether that is the whole weight or this process's part, and its size.
  Holding getHolding(size_t index) const;
  int64_t countBytes(size_t index) const;

private:
  struct Value {
    std::shared_ptr<WeightSource> source;
    bool isScales = false;
    Part part;
    std::mutex mutex;
    std::weak_ptr<const std::byte> held;
  };

  const fb::BundleT &bundle;
  /// For each port. Those that read the same share it.
  std::vector<std::shared_ptr<Value>> values;
};

/// A rank's row-major part of one value of a weight.
struct WeightPart {
  const std::byte *address = nullptr;
  /// It lies in memory of its own, in a host copy that ranks share, or else in
  /// the caller's.
  Allocation own;
  SharedBytes shared;
  /// Its copy in host memory, once a program has given the device's back.
  SharedBytes parked;
};

/// Finds the parts that some program still holds. Used on the rank's thread.
class WeightStore {
public:
  /// An identity, a type, and the ranges of the part.
  using Key = std::tuple<std::string, fb::DType, Ranges>;

  std::shared_ptr<WeightPart> find(const Key &key) const {
    auto entry = parts.find(key);
    return entry == parts.end() ? nullptr : entry->second.lock();
  }

  /// The caller's memory is left out, since it is lent to one program.
  void add(const Key &key, const std::shared_ptr<WeightPart> &part) {
    if (!std::get<0>(key).empty() &&
        (part->own || part->shared.use_count() > 0))
      parts[key] = part;
  }

  void dropUnheld() {
    std::erase_if(parts,
                  [](const auto &entry) { return entry.second.expired(); });
  }

private:
  std::map<Key, std::weak_ptr<WeightPart>> parts;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTS_H
