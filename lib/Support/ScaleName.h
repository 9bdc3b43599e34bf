//===- ScaleName.h - What the scales of a quantized weight are called -----===//

#ifndef SUFFUSE_LIB_SUPPORT_SCALENAME_H
#define SUFFUSE_LIB_SUPPORT_SCALENAME_H

#include <string>
#include <string_view>

namespace suffuse {

/// A tensor has no children, so no key of a state dict is such a name.
inline std::string getScaleName(std::string_view weight) {
  return std::string(weight) + ".scale";
}

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_SCALENAME_H
