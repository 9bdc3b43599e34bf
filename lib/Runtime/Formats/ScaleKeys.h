//===- ScaleKeys.h - Where checkpoints keep the scales of weights ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_SCALEKEYS_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_SCALEKEYS_H

#include <optional>
#include <set>
#include <string>

namespace suffuse::runtime {

class ScaleKeys {
public:
  /// A checkpoint's `keys`, but for those that the model takes as they are. Its
  /// own scales are its own to apply.
  explicit ScaleKeys(std::set<std::string> keys) : keys(std::move(keys)) {}

  /// The key of the factors that the 8-bit `weight` is multiplied by, if any.
  /// Throws if some key may mean that, but is not known.
  std::optional<std::string> find(const std::string &weight) const;
  /// Throws if `weight` is there in a quantized format that is not read.
  void refuseUnreadFormats(const std::string &weight) const;

private:
  std::set<std::string> keys;
};

/// Ends each such refusal.
inline constexpr const char *adviceOnFormats =
    "load the model's bf16 checkpoint, and quantize that to int8 or fp8";

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_SCALEKEYS_H
