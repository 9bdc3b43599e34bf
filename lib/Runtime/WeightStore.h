//===- WeightStore.h - The weights that one rank of a session holds -------===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTSTORE_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTSTORE_H

#include "lib/Runtime/Device.h"
#include "suffuse/Runtime.h"

#include <map>

namespace suffuse::runtime {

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

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTSTORE_H
