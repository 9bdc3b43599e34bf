//===- FormatsTest.cpp - Float conversion, .npy and safetensors -----------===//

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Formats/Npy.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "lib/Runtime/Parts.h"
#include "test/unit/Runtime/TestSupport.h"

using namespace suffuse;
using namespace suffuse::runtime;
using fb::DType::BF16, fb::DType::F16, fb::DType::F32, fb::DType::F64;
using Halves = std::vector<uint16_t>;

template <typename To>
static std::vector<To> convert(const auto &values, fb::DType from,
                               fb::DType to) {
  return copyAs<To>(convertFloats(std::as_bytes(std::span(values)), from, to));
}

TEST(Convert, RoundsToNearestEven) {
  EXPECT_EQ(
      convert<uint16_t>(Floats{1, -2, 65519, INFINITY, 0x1p-24, 0x1p-25,
                               0x1.002p0, 0x1.006p0, -0.0},
                        F32, F16),
      (Halves{0x3c00, 0xc000, 0x7bff, 0x7c00, 1, 0, 0x3c00, 0x3c02, 0x8000}));
  // By way of f32, the last would be a tie and round down.
  EXPECT_EQ(
      convert<uint16_t>(std::vector{0x1.01p0, 0x1.0100000001p0}, F64, BF16),
      (Halves{0x3f80, 0x3f81}));
}

TEST(Convert, RefusesAValueThatWouldOverflow) {
  EXPECT_FAILS(convert<uint16_t>(Floats{1, -65520}, F32, F16),
               "the value -65520 is too large for f16");
  EXPECT_FAILS(convert<uint16_t>(std::vector{1e300}, F64, BF16), "for bf16");
  EXPECT_FAILS(convert<float>(std::vector{1e39}, F64, F32), "for f32");
}

TEST(Convert, EveryNarrowValueSurvivesWidening) {
  for (auto [dtype, infinity] : {std::pair(F16, 0x7c00), {BF16, 0x7f80}}) {
    for (int bits = 0; bits <= 0xffff; ++bits) {
      Floats wide = convert<float>(Halves(1, bits), dtype, F32);
      uint16_t back = convert<uint16_t>(wide, F32, dtype)[0];
      if ((bits & 0x7fff) > infinity)
        ASSERT_TRUE(std::isnan(wide[0]) && (back & 0x7fff) > infinity);
      else
        ASSERT_EQ(back, bits);
    }
  }
}

static Bytes makeNpy(uint8_t version, std::string_view header,
                     const Bytes &data) {
  Bytes file = {0x93, 'N', 'U', 'M', 'P', 'Y', version, 0};
  file.push_back(header.size());
  file.resize(version == 1 ? 10 : 12);
  file.insert(file.end(), header.begin(), header.end());
  file.insert(file.end(), data.begin(), data.end());
  return file;
}

static std::vector<std::byte> decodeNpy(const Bytes &file, fb::DType dtype,
                                        const Shape &shape) {
  return readNpyPart(InputFile(file), dtype, shape, makeWholePart(shape));
}

static Checkpoint parseSafetensors(const Bytes &file) {
  return openSafetensors(std::make_shared<InputFile>(file));
}

static Floats readMatrix(const Bytes &file) {
  return copyAs<float>(decodeNpy(file, F32, Shape{2, 3}));
}

TEST(Npy, WritesWhatNumPyDoes) {
  Floats values = countUp(3);
  std::string header =
      "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }";
  header.resize(117, ' ');
  EXPECT_EQ(encodeNpy({F32, std::as_bytes(std::span(values))}, Shape{3}),
            makeNpy(1, header + '\n', copyAs<uint8_t>(values)));
}

TEST(Npy, RoundTripsEveryType) {
  for (fb::DType dtype : fb::EnumValuesDType()) {
    for (const Shape &shape : {Shape{}, Shape{0, 2}, Shape{2, 3}}) {
      std::vector bytes(countElements(shape) * getElementSize(dtype),
                        std::byte{1});
      EXPECT_EQ(decodeNpy(encodeNpy({dtype, bytes}, shape), dtype, shape),
                bytes);
    }
  }
}

TEST(Npy, ReadsBigEndianFloat64InFortranOrderInEveryVersion) {
  // Reversing all bytes reverses both the elements and each one's bytes.
  Bytes data = copyAs<uint8_t>(std::vector<double>{5, 2, 4, 1, 3, 0});
  std::ranges::reverse(data);
  for (uint8_t version : {1, 2, 3})
    EXPECT_EQ(
        readMatrix(makeNpy(
            version, R"({"shape":(2L,3L),"fortran_order":True,"descr":">f8"})",
            data)),
        countUp(6));
}

TEST(Npy, NamesWhatIsWrong) {
  auto make = [](std::string_view descr, std::string_view shape, size_t size) {
    return makeNpy(
        1,
        fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}",
                    descr, shape),
        Bytes(size));
  };
  EXPECT_FAILS(readMatrix(make("'<f4'", "(3, 2)", 24)),
               "expected f32[2, 3], but the file holds f32[3, 2]");
  EXPECT_FAILS(readMatrix(make("'<i4'", "(2, 3)", 24)), "holds i32[2, 3]");
  EXPECT_FAILS(readMatrix(make("'|O'", "(2, 3)", 24)), "holds '|O'[2, 3]");
  EXPECT_FAILS(readMatrix(make("[('a', '<f4')]", "(2, 3)", 24)), "fields");
  EXPECT_FAILS(readMatrix(make("'<f4'", "(2, -3)", 24)), "header is damaged");
  EXPECT_FAILS(readMatrix(make("'<f4'", "(2, 3)", 25)), "too long");
  EXPECT_FAILS(readMatrix({'P', 'K', 3, 4}), ".npz");
  EXPECT_FAILS(readMatrix({}), "not a .npy file");
  EXPECT_FAILS(readMatrix({0x93, 'N', 'U', 'M', 'P', 'Y', 2, 0, 1, 0, 1, 0}),
               "has 65537 bytes, and the limit is 65536");
  Bytes good = make("'<f4'", "(2, 3)", 24);
  for (size_t size = 6; size < good.size(); ++size)
    EXPECT_FAILS(readMatrix({good.begin(), good.begin() + size}), "truncated");
}

TEST(Safetensors, ReadsPastMetadataAndUnknownTypes) {
  Bytes file = makeSafetensors(R"({"__metadata__": {"format": "pt"},
    "a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
    "b": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [1, 5]}}  )",
                               {9, 1, 2, 3, 4});
  auto [tensors, metadata] = parseSafetensors(file);
  EXPECT_EQ(metadata["format"], "pt");
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_FALSE(tensors["a"].dtype);
  EXPECT_EQ(tensors["b"].dtype, BF16);
  EXPECT_EQ(tensors["b"].shape, (Shape{1, 2}));
  Bytes elements(4);
  tensors["b"].read(0, std::as_writable_bytes(std::span(elements)));
  EXPECT_EQ(elements, (Bytes{1, 2, 3, 4}));
}

TEST(Safetensors, NamesWhatIsWrong) {
  auto parse = [](std::string_view header) {
    parseSafetensors(makeSafetensors(header, Bytes(8)));
  };
  auto parseEntry = [&](std::string_view shape, std::string_view offsets) {
    parse(fmt::format(
        R"({{"a": {{"dtype": "F32", "shape": [], "data_offsets": [0, 4]}},
             "b": {{"dtype": "F32", "shape": {}, "data_offsets": {}}}}})",
        shape, offsets));
  };
  EXPECT_NO_THROW(parseEntry("[1]", "[4, 8]"));
  EXPECT_FAILS(parseEntry("[2]", "[4, 12]"), "truncated: tensor 'b'");
  EXPECT_FAILS(parseEntry("[2]", "[4, 8]"), "is f32[2] but has 4 bytes");
  EXPECT_FAILS(parseEntry("[4611686018427387905]", "[4, 8]"), "has 4 bytes");
  EXPECT_FAILS(parseEntry("[-1]", "[4, 8]"), "'b' needs");
  EXPECT_FAILS(parseEntry("[1]", "[8, 4]"), "'b' needs");
  EXPECT_FAILS(parseEntry("[1]", "[2, 6]"), "overlap");
  EXPECT_FAILS(parse(R"({"a": 3})"), "'a' needs");
  EXPECT_FAILS(parse(R"({"a": )"), "not a JSON object");

  auto parseText = [](std::string_view text) {
    parseSafetensors(copyAs<uint8_t>(text));
  };
  EXPECT_FAILS(parseText(""), "not a safetensors file");
  EXPECT_FAILS(parseSafetensors(Bytes{0, 0, 0, 0, 1, 0, 0, 0, '{'}),
               "has 4294967296 bytes, and the limit is 100000000");
  EXPECT_FAILS(parseText("version https://git-lfs.github.com/spec/v1"), "LFS");
  EXPECT_FAILS(parseText("PK\x03\x04 archive/data.pkl"), "pickle");
  EXPECT_FAILS(parseText("\x80\x02 and so on"), "pickle");
}
