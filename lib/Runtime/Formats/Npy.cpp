//===- Npy.cpp - Reads and writes NumPy's .npy files ----------------------===//
//
// The file is a magic string, a version, the header's length, a header that is
// a Python dictionary, and the elements.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Formats/Npy.h"

#include "lib/Bundle/Fail.h"
#include "lib/Bundle/Files.h"
#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Parts.h"
#include "lib/Runtime/StridedCopy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace suffuse::runtime {

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy itself stops at 10,000.
constexpr uint32_t maxNpyHeaderBytes = 64 << 10;

namespace {
struct Header {
  /// As in "<f4": the byte order, the kind and the size.
  std::string descr;
  bool isFortranOrder = false;
  std::vector<int64_t> shape;
};

class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  Header parse() {
    std::optional<std::string> descr;
    std::optional<bool> isFortranOrder;
    std::optional<std::vector<int64_t>> shape;
    require(accept("{"));
    parseItems("}", [&] {
      std::string key = parseString();
      require(accept(":"));
      if (key == "descr")
        descr = parseDescr();
      else if (key == "fortran_order")
        isFortranOrder = parseBool();
      else if (key == "shape")
        shape = parseShape();
      else
        require(false);
    });
    require(descr && isFortranOrder && shape);
    return {*descr, *isFortranOrder, *shape};
  }

private:
  static void require(bool condition) {
    if (!condition)
      fail("the .npy header is damaged");
  }

  void skipSpace() {
    rest.remove_prefix(
        std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
  }

  bool accept(std::string_view token) {
    skipSpace();
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  /// Items with commas between them, and perhaps after the last.
  void parseItems(std::string_view closer, auto parseItem) {
    while (!accept(closer)) {
      parseItem();
      if (!accept(","))
        return require(accept(closer));
    }
  }

  std::string parseString() {
    char quote = accept("'") ? '\'' : '"';
    require(quote == '\'' || accept("\""));
    size_t end = rest.find(quote);
    require(end != std::string_view::npos);
    std::string text(rest.substr(0, end));
    rest.remove_prefix(end + 1);
    return text;
  }

  std::string parseDescr() {
    if (accept("["))
      fail("the array has named fields; a plain array of numbers is needed");
    return parseString();
  }

  bool parseBool() {
    bool value = accept("True");
    require(value || accept("False"));
    return value;
  }

  std::vector<int64_t> parseShape() {
    std::vector<int64_t> shape;
    require(accept("("));
    parseItems(")", [&] {
      skipSpace();
      auto [end, error] = std::from_chars(
          rest.data(), rest.data() + rest.size(), shape.emplace_back());
      require(error == std::errc() && shape.back() >= 0);
      rest.remove_prefix(end - rest.data());
      // Python 2 marked its long integers.
      accept("L");
    });
    return shape;
  }

  std::string_view rest;
};
} // namespace

static fb::DType getFileType(fb::DType dtype) {
  return dtype == fb::DType::BF16 ? fb::DType::F32 : dtype;
}

/// A `descr` without its byte order.
static std::string getTypeCode(fb::DType dtype) {
  char kind = dtype == fb::DType::Bool ? 'b' : isFloat(dtype) ? 'f' : 'i';
  return fmt::format("{}{}", kind, getElementSize(dtype));
}

static std::optional<fb::DType> findDType(std::string_view descr) {
  if (descr.find_first_of("<>|=") == 0)
    descr.remove_prefix(1);
  for (fb::DType dtype : fb::EnumValuesDType())
    if (dtype == getFileType(dtype) && descr == getTypeCode(dtype))
      return dtype;
  return std::nullopt;
}

/// Leaves the elements in `file`.
static Header takeHeader(std::span<const uint8_t> &file) {
  refuseLfsPointer(file);
  std::string_view text(reinterpret_cast<const char *>(file.data()),
                        file.size());
  if (text.starts_with("PK\x03\x04"))
    fail("this is a zip archive such as .npz or .pt, not a .npy file; write "
         "the one array with numpy.save");
  if (isPickle(file))
    fail("this is a pickle, not a .npy file; write the array with numpy.save");
  if (!text.starts_with(magic))
    fail("not a .npy file");
  text.remove_prefix(magic.size());

  auto take = [&](size_t count) {
    if (text.size() < count)
      fail("the file is truncated: it ends inside its header");
    std::string_view taken = text.substr(0, count);
    text.remove_prefix(count);
    return taken;
  };
  int version = static_cast<uint8_t>(take(2).front());
  if (version < 1 || version > 3)
    fail("the .npy format has version {}, and only 1 to 3 are known", version);
  uint32_t length = 0;
  std::string_view field = take(version == 1 ? 2 : 4);
  std::memcpy(&length, field.data(), field.size());
  if (length > maxNpyHeaderBytes)
    fail("the .npy header has {} bytes, and the limit is {}", length,
         maxNpyHeaderBytes);
  Header header = HeaderParser(take(length)).parse();
  file = file.last(text.size());
  return header;
}

/// Runs `plan`, whose loops are in the order of its source, a slab at a time.
static void copyInSlabs(const StridedCopy &plan, std::byte *target,
                        const std::byte *source, const MappedFile *mapping) {
  constexpr int64_t slabBytes = 1 << 20;
  int64_t reach = plan.getRunBytes();
  for (const StridedCopy::Loop &loop : plan.getLoops())
    reach += (loop.count - 1) * loop.sourceStride;
  if (reach <= slabBytes || !mapping) {
    plan.run(target, source);
    if (mapping)
      mapping->release(std::span(source + plan.getSourceOffset(), reach));
    return;
  }
  int64_t slabs = std::min(plan.getOuterCount(), reach / slabBytes + 1);
  for (int64_t i = 0; i < slabs; ++i)
    copyInSlabs(plan.getPart(i, slabs), target, source, mapping);
}

static std::vector<std::byte>
decodePart(std::span<const uint8_t> file, const MappedFile *mapping,
           fb::DType dtype, std::span<const int64_t> shape, const Part &part) {
  Header header = takeHeader(file);
  std::optional<fb::DType> stored = findDType(header.descr);
  fb::DType wanted = getFileType(dtype);
  bool narrows = stored == fb::DType::F64 && wanted == fb::DType::F32;
  if ((stored != wanted && !narrows) ||
      !std::ranges::equal(header.shape, shape))
    fail("expected {}, but the file holds {}",
         describeTensor(getName(wanted), shape),
         describeTensor(stored ? std::string(getName(*stored))
                               : fmt::format("'{}'", header.descr),
                        header.shape));

  int64_t size = getElementSize(*stored), bytes = countElements(shape) * size;
  if (std::ssize(file) != bytes)
    fail("the file is {}: its array takes {} bytes, but {} follow the header",
         std::ssize(file) < bytes ? "truncated" : "too long", bytes,
         file.size());

  std::vector<int64_t> strides = getRowMajorStrides(shape);
  if (header.isFortranOrder) {
    strides = getRowMajorStrides(std::vector(shape.rbegin(), shape.rend()));
    std::ranges::reverse(strides);
  }
  std::vector<std::byte> elements(countElements(part.shape) * size);
  for (Piece &piece : listPieces(part)) {
    // A copy follows the order of its target, so this is planned backwards.
    std::swap(piece.sourceStart, piece.targetStart);
    copyInSlabs(
        StridedCopy(piece, getRowMajorStrides(part.shape), strides, size)
            .getReverse(),
        elements.data(), std::as_bytes(file).data(), mapping);
  }

  if (header.descr.starts_with('>'))
    for (auto start = elements.begin(); start != elements.end(); start += size)
      std::reverse(start, start + size);
  // NumPy takes any byte but 0 as true, and kernels only 1.
  if (dtype == fb::DType::Bool)
    for (std::byte &element : elements)
      element = std::min(element, std::byte{1});
  if (stored != dtype)
    return convertFloats(elements, *stored, dtype);
  return elements;
}

std::vector<std::byte> decodeNpy(std::span<const uint8_t> file, fb::DType dtype,
                                 std::span<const int64_t> shape) {
  return decodePart(file, nullptr, dtype, shape, makeWholePart(shape));
}

std::vector<std::byte> readNpyPart(const MappedFile &file, fb::DType dtype,
                                   std::span<const int64_t> shape,
                                   const Part &part) {
  return decodePart(file.getBytes(), &file, dtype, shape, part);
}

std::vector<uint8_t> encodeNpyHeader(fb::DType dtype,
                                     std::span<const int64_t> shape) {
  dtype = getFileType(dtype);
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
      dtype == fb::DType::Bool ? '|' : '<', getTypeCode(dtype),
      fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes, after a newline.
  constexpr size_t prefixBytes = magic.size() + 4;
  header.append(63 - (prefixBytes + header.size()) % 64, ' ') += '\n';

  std::vector<uint8_t> file(magic.begin(), magic.end());
  file.insert(file.end(), {1, 0, static_cast<uint8_t>(header.size()),
                           static_cast<uint8_t>(header.size() >> 8)});
  file.insert(file.end(), header.begin(), header.end());
  return file;
}

/// The elements in the type that a file has for them, perhaps in `storage`.
static TensorView widen(TensorView tensor, std::vector<std::byte> &storage) {
  fb::DType dtype = getFileType(tensor.dtype);
  if (dtype == tensor.dtype)
    return tensor;
  storage = convertFloats(tensor.bytes, tensor.dtype, dtype);
  return {dtype, storage};
}

std::vector<uint8_t> encodeNpy(TensorView tensor,
                               std::span<const int64_t> shape) {
  std::vector<std::byte> storage;
  std::span<const std::byte> bytes = widen(tensor, storage).bytes;
  std::vector<uint8_t> file = encodeNpyHeader(tensor.dtype, shape);
  const auto *elements = reinterpret_cast<const uint8_t *>(bytes.data());
  file.insert(file.end(), elements, elements + bytes.size());
  return file;
}

/// The source of `plan` is the file, after `start` bytes.
static void writeRuns(const FilePatch &file, int64_t start,
                      const StridedCopy &plan,
                      std::span<const std::byte> part) {
  if (plan.isContiguous())
    return file.write(start + plan.getSourceOffset(),
                      part.subspan(plan.getTargetOffset(), plan.getRunBytes()));
  for (int64_t i = 0; i < plan.getOuterCount(); ++i)
    writeRuns(file, start, plan.getPart(i, plan.getOuterCount()), part);
}

void writeNpyPart(const FilePatch &file, TensorView elements,
                  std::span<const int64_t> shape, const Part &part) {
  std::vector<std::byte> storage;
  elements = widen(elements, storage);
  int64_t start = std::ssize(encodeNpyHeader(elements.dtype, shape));
  for (const Piece &piece : listPieces(part))
    writeRuns(file, start,
              {piece, getRowMajorStrides(shape), getRowMajorStrides(part.shape),
               getElementSize(elements.dtype)},
              elements.bytes);
  file.flush();
}

} // namespace suffuse::runtime
