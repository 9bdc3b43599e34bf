//===- Weights.h - Takes a program's weights as they are given ------------===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTS_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTS_H

#include "lib/Runtime/Formats/Safetensors.h"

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

/// Unless `origin` is empty, it and a tensor's name are that tensor's identity.
GivenWeights listWeights(const Checkpoint &checkpoint,
                         const std::string &origin = "");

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

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTS_H
