//===- Weights.h - Takes a program's weights from a checkpoint ------------===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTS_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTS_H

#include "lib/Runtime/Formats/Safetensors.h"

#include <mutex>

namespace suffuse::runtime {

/// Hands out the weights of a checkpoint, one at a time and to any thread. What
/// must be read or converted is in memory only while someone holds it.
class WeightReader {
public:
  /// A failure names every weight that is missing or unfit. If `ranksShare`,
  /// the ranks of this process need all of a weight among them.
  WeightReader(const fb::BundleT &bundle, const Checkpoint &checkpoint,
               bool ranksShare);

  /// All of `Bundle.weights[index]`, in its type.
  std::shared_ptr<const std::byte> read(size_t index);
  /// Whether holding on to that for the sake of a part wastes no memory.
  bool isFreeToHold(size_t index) const;

private:
  struct Entry {
    StoredTensor stored;
    std::mutex mutex;
    std::weak_ptr<const std::byte> held;
  };

  const fb::BundleT &bundle;
  bool ranksShare;
  /// By name, since a weight may be listed once for each of its shardings.
  std::map<std::string, Entry> entries;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTS_H
