//===- Units.h - Quantities as people write them --------------------------===//
//
// Each takes a number, with or without a unit, and throws if it is none.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_SUPPORT_UNITS_H
#define SUFFUSE_LIB_SUPPORT_UNITS_H

#include <cstdint>
#include <string_view>

namespace suffuse {

/// Without the spaces around it.
std::string_view trim(std::string_view text);

/// As in "24 GiB". A fraction of a byte is dropped.
int64_t parseBytes(std::string_view text);
/// As in "5us", in seconds.
double parseLatency(std::string_view text);
/// As in "100GB/s", in bytes for each second.
double parseBandwidth(std::string_view text);

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_UNITS_H
