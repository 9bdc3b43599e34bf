//===- Convert.h - Between floating-point types, on the host --------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_CONVERT_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_CONVERT_H

#include "lib/Bundle/Schema.h"

#include <cstddef>

namespace suffuse::runtime {

bool isFloat(fb::DType dtype);

/// Rounds once, to the nearest value with ties to even. Both types are floats.
/// Throws if a finite value would become infinite.
std::vector<std::byte> convertFloats(std::span<const std::byte> source,
                                     fb::DType from, fb::DType to);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_CONVERT_H
