//===- Npy.cpp - Reads and writes NumPy's .npy files ----------------------===//
//
// The file is a magic string, a version, the header's length, a header that is
// a Python dictionary, and the elements.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Formats/Npy.h"

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Parts.h"
#include "lib/Runtime/StridedCopy.h"
#include "lib/Support/Fail.h"
#include "lib/Support/Files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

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

namespace {
/// A type of NumPy's that holds real numbers.
struct StoredType {
  /// 'b', 'i', 'u' or 'f'.
  char kind;
  int64_t size;

  static std::optional<StoredType> find(std::string_view descr) {
    if (descr.find_first_of("<>|=") == 0)
      descr.remove_prefix(1);
    for (std::string_view code : {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                  "u4", "u8", "f2", "f4", "f8"})
      if (descr == code)
        return StoredType{code[0], code[1] - '0'};
    return std::nullopt;
  }

  std::string getName() const {
    return kind == 'b' ? "bool" : fmt::format("{}{}", kind, 8 * size);
  }

  /// A float takes the integers of a type whose every value it holds.
  bool convertsTo(fb::DType dtype) const {
    if (kind == 'f')
      return isFloat(dtype);
    if (kind == 'b' || dtype == fb::DType::Bool)
      return kind == 'b';
    return !isFloat(dtype) || size < getElementSize(dtype);
  }
};
} // namespace

template <typename Number>
static void append(std::vector<std::byte> &bytes, Number number) {
  std::span<const std::byte> own = std::as_bytes(std::span(&number, 1));
  bytes.insert(bytes.end(), own.begin(), own.end());
}

static std::vector<std::byte> convertIntegers(std::span<const std::byte> source,
                                              StoredType from, fb::DType to) {
  std::vector<std::byte> target;
  int64_t spareBits = 64 - 8 * from.size;
  for (size_t i = 0; i < source.size(); i += from.size) {
    uint64_t bits = 0;
    std::memcpy(&bits, &source[i], from.size);
    int64_t value = from.kind == 'i'
                        ? static_cast<int64_t>(bits << spareBits) >> spareBits
                        : static_cast<int64_t>(bits);
    // NumPy takes any byte but 0 as true, and kernels only 1.
    if (from.kind == 'b')
      value = value != 0;
    if (from.kind == 'u' && value < 0)
      fail("the value {} is too large for {}", bits, getName(to));
    if (to == fb::DType::I32 && !std::in_range<int32_t>(value))
      fail("the value {} is too large for i32", value);

    if (isFloat(to))
      append(target, static_cast<double>(value));
    else if (to == fb::DType::I64)
      append(target, value);
    else if (to == fb::DType::I32)
      append(target, static_cast<int32_t>(value));
    else
      append(target, static_cast<uint8_t>(value));
  }
  return isFloat(to) ? convertFloats(target, fb::DType::F64, to) : target;
}

static std::vector<std::byte> convert(std::vector<std::byte> elements,
                                      StoredType from, fb::DType to) {
  if (from.kind != 'f')
    return convertIntegers(elements, from, to);
  fb::DType stored = from.size == 2   ? fb::DType::F16
                     : from.size == 4 ? fb::DType::F32
                                      : fb::DType::F64;
  if (stored == to)
    return elements;
  return convertFloats(elements, stored, to);
}

/// Leaves in `file` what follows the header.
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
static void readInSlabs(const StridedCopy &plan, std::byte *target,
                        const InputFile &file, int64_t start) {
  constexpr int64_t slabBytes = 1 << 20;
  int64_t reach = plan.getRunBytes();
  for (const StridedCopy::Loop &loop : plan.getLoops())
    reach += (loop.count - 1) * loop.sourceStride;
  if (reach <= slabBytes) {
    std::vector<std::byte> slab(reach);
    file.read(start + plan.getSourceOffset(), slab);
    plan.getReverse().withTargetAt(0).getReverse().run(target, slab.data());
    return;
  }
  int64_t slabs = std::min(plan.getOuterCount(), reach / slabBytes + 1);
  for (int64_t i = 0; i < slabs; ++i)
    readInSlabs(plan.getPart(i, slabs), target, file, start);
}

std::vector<std::byte> readNpyPart(const InputFile &file, fb::DType dtype,
                                   std::span<const int64_t> shape,
                                   const Part &part) {
  std::vector<uint8_t> first = file.readFirst(2 * maxNpyHeaderBytes);
  std::span<const uint8_t> rest = first;
  Header header = takeHeader(rest);
  int64_t start = std::ssize(first) - std::ssize(rest);
  std::optional<StoredType> stored = StoredType::find(header.descr);
  if (!stored || !stored->convertsTo(dtype) ||
      !std::ranges::equal(header.shape, shape))
    fail("expected {}, but the file holds {}",
         describeTensor(getName(getFileType(dtype)), shape),
         describeTensor(stored ? stored->getName()
                               : fmt::format("'{}'", header.descr),
                        header.shape));
  int64_t size = stored->size, bytes = countElements(shape) * size;
  if (int64_t held = file.getSize() - start; held != bytes)
    fail("the file is {}: its array takes {} bytes, but {} follow the header",
         held < bytes ? "truncated" : "too long", bytes, held);

  std::vector<int64_t> strides = getRowMajorStrides(shape);
  if (header.isFortranOrder) {
    strides = getRowMajorStrides(std::vector(shape.rbegin(), shape.rend()));
    std::ranges::reverse(strides);
  }
  std::vector<std::byte> elements(countElements(part.shape) * size);
  for (Piece &piece : listPieces(part)) {
    // A copy follows the order of its target, so this is planned backwards.
    std::swap(piece.sourceStart, piece.targetStart);
    readInSlabs(
        StridedCopy(piece, getRowMajorStrides(part.shape), strides, size)
            .getReverse(),
        elements.data(), file, start);
  }

  if (header.descr.starts_with('>'))
    for (auto at = elements.begin(); at != elements.end(); at += size)
      std::reverse(at, at + size);
  return convert(std::move(elements), *stored, dtype);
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
