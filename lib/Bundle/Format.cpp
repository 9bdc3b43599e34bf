//===- Format.cpp - The bundle's container on disk ------------------------===//

#include "lib/Bundle/Format.h"
#include "lib/Bundle/Upgrade.h"

#include "lib/Bundle/Processor.h"
#include "lib/Support/Fail.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace suffuse {

/// As in PNG, the first and last byte show a transfer that took it for text.
constexpr std::array<uint8_t, 8> magic = {0x89, 'S', 'U', 'F',
                                          'F',  'U', 'S', '\n'};
constexpr uint64_t formatVersion = 2;

namespace {
struct Header {
  std::array<uint8_t, 8> magic;
  uint64_t version, length, checksum;
};
} // namespace

static_assert(sizeof(Header) == 32 &&
              std::endian::native == std::endian::little);

std::vector<uint8_t> encodeBundle(const fb::BundleT &bundle) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Bundle::Pack(builder, &bundle));
  std::span<const uint8_t> payload(builder.GetBufferPointer(),
                                   builder.GetSize());
  Header header{magic, formatVersion, payload.size(),
                XXH3_64bits(payload.data(), payload.size())};
  std::vector<uint8_t> bytes(sizeof header + payload.size());
  std::memcpy(bytes.data(), &header, sizeof header);
  std::ranges::copy(payload, bytes.begin() + sizeof header);
  return bytes;
}

std::vector<uint8_t> readBundle(const InputFile &file) {
  std::vector<uint8_t> first = file.readFirst(sizeof(Header));
  if (first.size() < magic.size() ||
      !std::ranges::equal(std::span(first).first(magic.size()), magic))
    return first;
  if (file.getSize() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("the bundle is malformed: it is larger than 2 GiB");
  return file.readFirst();
}

/// Gives the format's version, and the payload.
static std::pair<uint64_t, std::span<const uint8_t>>
readContainer(std::span<const uint8_t> bytes) {
  refuseLfsPointer(bytes);
  if (bytes.empty())
    fail("not a Suffuse bundle: the file is empty");
  if (std::memcmp(bytes.data(), magic.data(),
                  std::min(bytes.size(), magic.size())) != 0)
    fail("not a Suffuse bundle; suffuse-compile makes one from a .mlir file");
  if (bytes.size() < sizeof(Header))
    fail("the bundle is truncated: it ends inside its header");

  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > formatVersion)
    fail("the bundle has the newer format {}, and this runtime reads format {}",
         header.version, formatVersion);
  std::span<const uint8_t> payload = bytes.subspan(sizeof header);
  if (payload.size() < header.length)
    fail("the bundle is truncated: {} of the {} bytes after its header are "
         "there",
         payload.size(), header.length);
  if (header.version == 0 || payload.size() > header.length ||
      XXH3_64bits(payload.data(), payload.size()) != header.checksum)
    fail("the bundle has been altered or damaged: its contents do not match "
         "its header's length and checksum");
  return {header.version, payload};
}

std::unique_ptr<fb::BundleT> decodeBundle(std::span<const uint8_t> bytes) {
  auto [version, stored] = readContainer(bytes);
  if (stored.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("the bundle is malformed: it is larger than 2 GiB");
  // FlatBuffers needs an alignment that the caller's bytes may not have.
  std::vector<uint8_t> payload(stored.begin(), stored.end());

  flatbuffers::Verifier::Options limits;
  // The default is too few for a large mesh. A table takes four bytes or more.
  limits.max_tables = payload.size();
  flatbuffers::Verifier verifier(payload.data(), payload.size(), limits);
  if (!fb::VerifyBundleBuffer(verifier))
    fail("the bundle is malformed: its contents do not follow the schema");

  std::unique_ptr<fb::BundleT> bundle = fb::UnPackBundle(payload.data());
  if (version < formatVersion)
    upgradeFormat1(*bundle, payload, limits);
  checkProcessor(bundle->host_architecture, bundle->host_features);
  validateBundle(*bundle);
  return bundle;
}

} // namespace suffuse
