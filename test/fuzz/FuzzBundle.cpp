//===- FuzzBundle.cpp - Loads and describes any payload -------------------===//

#include "lib/Bundle/Format.h"
#include "lib/Report/Report.h"
#include "test/fuzz/Fuzz.h"

#include <xxhash.h>

#include <cstring>

using namespace suffuse;

void read(std::span<const uint8_t> bytes) {
  runtime::ignoreFailure([&] { decodeBundle(bytes); });

  // A true length and checksum let the damage reach the validator.
  constexpr size_t lengthOffset = 16, headerBytes = 32;
  if (bytes.size() < headerBytes)
    return;
  std::span<const uint8_t> payload = bytes.subspan(headerBytes);
  uint64_t fields[] = {payload.size(),
                       XXH3_64bits(payload.data(), payload.size())};
  std::vector<uint8_t> mended(bytes.begin(), bytes.end());
  std::memcpy(&mended[lengthOffset], fields, sizeof fields);

  std::unique_ptr<fb::BundleT> bundle = decodeBundle(mended);
  CallCost cost = countCall(*bundle);
  makeReport(*bundle, cost);
  explain(*bundle, cost);
}
