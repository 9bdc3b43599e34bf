//===- Format.h - The bundle's container on disk --------------------------===//
//
// A header of 32 little-endian bytes, then a FlatBuffer of Bundle.fbs:
//
//   0  magic     8  format version     16  payload length     24  checksum
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_BUNDLE_FORMAT_H
#define SUFFUSE_LIB_BUNDLE_FORMAT_H

#include "lib/Bundle/Bundle_generated.h"
#include "lib/Support/Files.h"

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace suffuse {

std::vector<uint8_t> encodeBundle(const fb::BundleT &bundle);

/// What `decodeBundle` needs of a file, which is little if it is no bundle.
std::vector<uint8_t> readBundle(const InputFile &file);

/// Throws unless `bytes` are a whole, unaltered and consistent bundle that this
/// processor can run.
std::unique_ptr<fb::BundleT> decodeBundle(std::span<const uint8_t> bytes);

/// Throws unless every index is in range, every buffer lies inside its space,
/// and every instruction has operands of the right shape, so that the runtime
/// need not check again. What a kernel does with its buffers cannot be checked.
void validateBundle(const fb::BundleT &bundle);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_FORMAT_H
