//===- Weights.h - Takes weights as they are given, and keeps one copy ----===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTS_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTS_H

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "suffuse/Runtime.h"

#include <map>
#include <mutex>

namespace suffuse::runtime {

/// A `WeightTensor`, or a tensor of a file.
struct GivenWeight : StoredTensor {
  std::optional<GpuPlace> gpu;
  /// Set if the bytes are only this process's part.
  std::optional<int64_t> partElements;
  std::string identity;

  Holding getHolding() const {
    return partElements ? Holding::Part : Holding::Whole;
  }
  int64_t countGiven() const {
    return partElements.value_or(countElements(shape));
  }
};

/// By name, since a weight may be listed once for each of its shardings.
using GivenWeights = std::map<std::string, GivenWeight>;

/// `origin` and a tensor's name are that tensor's identity.
GivenWeights listWeights(const Checkpoint &checkpoint,
                         const std::string &origin);

/// Hands out the weights, one at a time and to any thread. What must be read or
/// converted is in memory only while someone holds it.
class WeightReader {
public:
  /// A failure names every weight that is unfit, or missing if `needsAll`. If
  /// `ranksShare`, the ranks of this process need all of a weight among them.
  WeightReader(const fb::BundleT &bundle, const GivenWeights &weights,
               bool needsAll, bool ranksShare);

  /// Null if `Bundle.weights[index]` was not given.
  const GivenWeight *find(size_t index) const;
  /// All that was given of it, in its type. Owns nothing if the caller does.
  std::shared_ptr<const std::byte> read(size_t index);
  /// Whether holding on to that for the sake of a part wastes no memory.
  bool isFreeToHold(size_t index) const;

private:
  struct Entry {
    GivenWeight given;
    std::mutex mutex;
    std::weak_ptr<const std::byte> held;
  };

  const fb::BundleT &bundle;
  bool ranksShare;
  std::map<std::string, Entry> entries;
};

/// A rank's row-major part of one value of a weight.
struct WeightPart {
  const std::byte *address = nullptr;
  /// It lies in memory of its own, in a host copy that ranks share, or else in
  /// the caller's.
  Allocation own;
  std::shared_ptr<const std::byte> shared;
};

/// Finds the parts that some program still holds. Used on the rank's thread.
class WeightStore {
public:
  /// An identity, a type, and the ranges of the part.
  using Key = std::tuple<std::string, fb::DType, decltype(Part::ranges)>;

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
