//===- Safetensors.cpp - Reads the index of a safetensors file ------------===//
//
// The file is a 64-bit length, a JSON header of that length, and the elements.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Formats/Safetensors.h"

#include "lib/Support/Fail.h"
#include "lib/Support/Files.h"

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

static std::string readHeader(const InputFile &file) {
  std::vector<uint8_t> first = file.readFirst(4096);
  refuseLfsPointer(first);
  std::string text(first.begin(), first.end());
  uint64_t length = 0;
  if (text.size() > sizeof length)
    std::memcpy(&length, text.data(), sizeof length);
  if (length > 0 && length <= maxHeaderBytes && text[sizeof length] == '{') {
    if (length > file.getSize() - sizeof length)
      fail("the file is truncated: it ends inside its header");
    std::string header(length, ' ');
    file.read(sizeof length, std::as_writable_bytes(std::span(header)));
    return header;
  }

  // torch.save writes a zip archive around a pickle, or in old versions a bare
  // one.
  if (text.starts_with("PK\x03\x04") || isPickle(first))
    fail("this is a pickle or a zip archive, as torch.save writes, not a "
         "safetensors file; convert it with safetensors.torch.save_file");
  if (text.starts_with("GGUF"))
    fail("this is a GGUF file, whose blocks are not read; load the model's "
         "safetensors, and quantize those to int8 or fp8");
  if (text.find("\"weight_map\"") != std::string::npos)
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

namespace {
/// Where a tensor lies, after the header.
struct Extent {
  int64_t begin, end;
  std::string name;

  auto operator<=>(const Extent &) const = default;
};
} // namespace

static std::pair<StoredTensor, Extent>
parseEntry(const std::string &name, const Json &entry, int64_t dataBytes) {
  auto type = entry.find("dtype");
  auto shape = getSizes(entry, "shape");
  auto offsets = getSizes(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !offsets ||
      offsets->size() != 2 || offsets->front() > offsets->back())
    fail("the header is damaged: tensor '{}' needs a dtype, a shape and two "
         "ascending data_offsets",
         name);
  int64_t begin = offsets->front(), end = offsets->back();
  if (end > dataBytes)
    fail("the file is truncated: tensor '{}' ends at byte {} of {}", name, end,
         dataBytes);

  StoredTensor tensor{findDType(*type), *type, *shape};
  if (tensor.dtype) {
    tensor.typeName = getName(*tensor.dtype);
    if (getDeclaredBytes(*shape, getElementSize(*tensor.dtype)) != end - begin)
      fail("the header is damaged: tensor '{}' is {} but has {} bytes", name,
           describeTensor(tensor.typeName, *shape), end - begin);
  }
  return {tensor, {begin, end, name}};
}

/// A damaged offset would otherwise yield some other tensor's values.
static void checkDisjoint(std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent &at) { return at.begin == at.end; });
  std::ranges::sort(extents);
  for (size_t i = 1; i < extents.size(); ++i)
    if (extents[i - 1].end > extents[i].begin)
      fail("the header is damaged: tensors '{}' and '{}' overlap",
           extents[i - 1].name, extents[i].name);
}

Checkpoint openSafetensors(const std::shared_ptr<const InputFile> &file) {
  std::string text = readHeader(*file);
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    fail("the header is damaged: it is not a JSON object");

  int64_t start = sizeof(uint64_t) + text.size();
  Checkpoint checkpoint;
  std::vector<Extent> extents;
  for (const auto &[name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto &[key, value] : entry.items())
        if (value.is_string())
          checkpoint.metadata[key] = value;
      continue;
    }
    auto [tensor, extent] = parseEntry(name, entry, file->getSize() - start);
    tensor.read = [file, at = start + extent.begin](int64_t offset,
                                                    std::span<std::byte> into) {
      file->read(at + offset, into);
    };
    checkpoint.tensors.emplace(name, std::move(tensor));
    extents.push_back(std::move(extent));
  }
  checkDisjoint(std::move(extents));
  return checkpoint;
}

} // namespace suffuse::runtime
