//===- ScaleKeys.cpp - Where checkpoints keep the scales of weights -------===//

#include "lib/Runtime/Formats/ScaleKeys.h"

#include "lib/Support/Fail.h"
#include "lib/Support/ScaleName.h"

#include <array>

namespace suffuse::runtime {

/// With a '*' for the weight's own key, or else as a sibling of that.
static std::string expand(std::string_view pattern, const std::string &weight) {
  if (pattern.starts_with('*'))
    return weight + std::string(pattern.substr(1));
  size_t own = weight.rfind('.') + 1;
  return weight.substr(own) == "weight"
             ? weight.substr(0, own) + std::string(pattern)
             : std::string();
}

std::optional<std::string> ScaleKeys::find(const std::string &weight) const {
  // Ours, those of compressed-tensors and of transformers, and ComfyUI's.
  for (const std::string &key :
       {getScaleName(weight), expand("*_scale", weight),
        expand("*_scale_inv", weight), expand("scale_weight", weight)})
    if (keys.contains(key))
      return key;
  std::string layer = weight.substr(0, weight.rfind('.') + 1);
  for (auto key = keys.lower_bound(layer);
       key != keys.end() && key->starts_with(layer); ++key) {
    std::string_view own = std::string_view(*key).substr(layer.size());
    auto has = [&](std::string_view word) {
      return own.find(word) != own.npos;
    };
    // Those of activations matter only to products in 8 bits, and another
    // weight's are its own.
    bool isOthers = has("input") || has("output") || has(".") ||
                    (!weight.ends_with("weight") && !key->starts_with(weight));
    if (has("scale") && !isOthers && own != "scaled_fp8")
      fail(
          "weight '{}' has 8 bits, and '{}' seems to scale it, but in a format "
          "that is not read; rename that to '{}_scale' if it multiplies the "
          "weight, or {}",
          weight, *key, weight, adviceOnFormats);
  }
  return std::nullopt;
}

void ScaleKeys::refuseUnreadFormats(const std::string &weight) const {
  constexpr auto signs = std::to_array<std::pair<const char *, const char *>>(
      {{"*.absmax", "bitsandbytes' 4 bits"},
       {"SCB", "bitsandbytes' 8 bits"},
       {"qweight", "the packed integers of GPTQ, AWQ or SVDQuant"},
       {"*._data", "quanto's format"},
       {"_weight_qdata", "torchao's format"},
       {"*_packed", "packed integers"},
       {"*_zero_point", "integers with a zero point"},
       {"*_scale_2", "NVFP4"}});
  for (auto [pattern, format] : signs)
    if (std::string key = expand(pattern, weight);
        !key.empty() && keys.contains(key))
      fail(
          "weight '{}' is stored as {}, by the key '{}', which is not read; {}",
          weight, format, key, adviceOnFormats);
}

} // namespace suffuse::runtime
