//===- Safetensors.cpp - Reads the index of a safetensors file ------------===//
//
// The file is a 64-bit length, a JSON header of that length, and the elements.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Formats/Safetensors.h"

#include "lib/Bundle/Fail.h"
#include "lib/Bundle/Files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

namespace suffuse::runtime {

using Json = nlohmann::json;

/// The limit of the format's own reader.
constexpr uint64_t maxHeaderBytes = 100'000'000;

static std::optional<fb::DType> findDType(const std::string &name) {
  // The file's names are ours in upper case.
  for (fb::DType dtype : fb::EnumValuesDType())
    if (name == (dtype == fb::DType::Bool ? "BOOL" : fb::EnumNameDType(dtype)))
      return dtype;
  return std::nullopt;
}

static std::string_view findHeader(std::span<const uint8_t> file) {
  refuseLfsPointer(file);
  std::string_view text(reinterpret_cast<const char *>(file.data()),
                        file.size());
  uint64_t length = 0;
  if (text.size() > sizeof length)
    std::memcpy(&length, text.data(), sizeof length);
  if (length > 0 && length <= maxHeaderBytes && text[sizeof length] == '{') {
    if (length > text.size() - sizeof length)
      fail("the file is truncated: it ends inside its header");
    return text.substr(sizeof length, length);
  }

  // torch.save writes a zip archive around a pickle, or in old versions a bare
  // one.
  if (text.starts_with("PK\x03\x04") || isPickle(file))
    fail("this is a pickle or a zip archive, as torch.save writes, not a "
         "safetensors file; convert it with safetensors.torch.save_file");
  if (text.substr(0, 4096).find("\"weight_map\"") != std::string_view::npos)
    fail("this is the index of a sharded checkpoint, not a safetensors file; "
         "join the shards with suffuse.load(bundle, index).save(bundle)");
  if (length > maxHeaderBytes && text[sizeof length] == '{')
    fail("the header has {} bytes, and the limit is {}", length,
         maxHeaderBytes);
  fail("not a safetensors file");
}

static std::optional<std::vector<int64_t>> getSizes(const Json &entry,
                                                    const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json &item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX)
      return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

static StoredTensor parseEntry(const std::string &name, const Json &entry,
                               std::span<const std::byte> data) {
  auto type = entry.find("dtype");
  auto shape = getSizes(entry, "shape");
  auto offsets = getSizes(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !offsets ||
      offsets->size() != 2 || offsets->front() > offsets->back())
    fail("the header is damaged: tensor '{}' needs a dtype, a shape and two "
         "ascending data_offsets",
         name);
  int64_t begin = offsets->front(), end = offsets->back();
  if (end > std::ssize(data))
    fail("the file is truncated: tensor '{}' ends at byte {} of {}", name, end,
         data.size());

  StoredTensor tensor{findDType(*type), *type, *shape,
                      data.subspan(begin, end - begin)};
  if (!tensor.dtype)
    return tensor;
  tensor.typeName = getName(*tensor.dtype);
  if (getDeclaredBytes(*shape, getElementSize(*tensor.dtype)) != end - begin)
    fail("the header is damaged: tensor '{}' is {} but has {} bytes", name,
         describeTensor(tensor.typeName, *shape), end - begin);
  return tensor;
}

/// A damaged offset would otherwise yield some other tensor's values.
static void checkDisjoint(const Checkpoint &checkpoint) {
  std::vector<const Checkpoint::value_type *> entries;
  for (const auto &entry : checkpoint)
    if (!entry.second.bytes.empty())
      entries.push_back(&entry);
  std::ranges::sort(entries, {}, [](const auto *entry) {
    return entry->second.bytes.data();
  });
  for (size_t i = 1; i < entries.size(); ++i)
    if (entries[i - 1]->second.bytes.end() > entries[i]->second.bytes.begin())
      fail("the header is damaged: tensors '{}' and '{}' overlap",
           entries[i - 1]->first, entries[i]->first);
}

Checkpoint parseSafetensors(std::span<const uint8_t> file) {
  std::string_view text = findHeader(file);
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    fail("the header is damaged: it is not a JSON object");

  auto data = std::as_bytes(file.subspan(sizeof(uint64_t) + text.size()));
  Checkpoint checkpoint;
  for (const auto &[name, entry] : header.items())
    if (name != "__metadata__")
      checkpoint.emplace(name, parseEntry(name, entry, data));
  checkDisjoint(checkpoint);
  return checkpoint;
}

} // namespace suffuse::runtime
