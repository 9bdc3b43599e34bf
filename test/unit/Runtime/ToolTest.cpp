//===- ToolTest.cpp - suffuse-run, from arguments to files ----------------===//

#include "lib/Bundle/Format.h"
#include "lib/Runtime/Formats/Npy.h"
#include "lib/Runtime/Parts.h"
#include "test/unit/Runtime/TestSupport.h"
#include "tools/suffuse-run/PortFiles.h"
#include "tools/suffuse-run/Preview.h"
#include "tools/suffuse-run/Run.h"

#include <nlohmann/json.hpp>
#include <png.h>

using namespace suffuse;
using namespace suffuse::runtime;
using Strings = std::vector<std::string>;

static Options parse(const Strings &arguments) {
  std::vector<const char *> argv = {"suffuse-run"};
  for (const std::string &argument : arguments)
    argv.push_back(argument.c_str());
  return *parseOptions(argv.size(), argv.data());
}

TEST(Tool, ParsesNumbersStrictly) {
  Options options = parse({"-o", "y.npy", "m.sfb", "--steps", "010", "--seed",
                           "18446744073709551615", "--timeout=1.5"});
  EXPECT_EQ(options.bundle, "m.sfb");
  EXPECT_EQ(options.call.steps, 10);
  EXPECT_EQ(options.call.seed, UINT64_MAX);
  EXPECT_EQ(options.call.timeout.count(), 1.5);
  for (const char *bad :
       {"--steps=0", "--steps=2.5", "--steps=1000001", "--seed=-1",
        "--seed=18446744073709551616", "--threads=0", "--timeout=nan"})
    EXPECT_FAILS(parse({"m.sfb", bad}), "number from");
  EXPECT_FAILS(parse({"m.sfb", "--sed=1"}), "--sed");
}

TEST(Tool, MatchesFilesToPorts) {
  std::vector<Port> ports = {{"a", DType::F32, {2}}, {"b", DType::I64, {}}};
  EXPECT_EQ(assignInputs(ports, {"b=2", "a=x=1"}), (PortFiles{"x=1", "2"}));
  EXPECT_FAILS(assignInputs(ports, {}), "inputs 'a' (f32[2]), 'b' (i64[])");
  EXPECT_FAILS(assignInputs(ports, {"a=1", "a=2"}), "'a' is given twice");
  EXPECT_FAILS(assignInputs(ports, {"c=1"}), "unknown input 'c'");
  EXPECT_FAILS(assignInputs(ports, {"a.npy"}), "takes NAME=FILE");

  EXPECT_EQ(assignOutputs(ports, {"./c=2", "a=1"}), (PortFiles{"1", "./c=2"}));
  EXPECT_EQ(assignOutputs(ports, {"1"}), (PortFiles{"1", std::nullopt}));
  EXPECT_FAILS(assignOutputs(ports, {"c=1"}), "unknown result 'c'");
  EXPECT_FAILS(assignOutputs(ports, {"1", "2", "3"}), "no result left for '3'");
}

namespace {
class ToolRun : public testing::Test {
protected:
  void run(Strings arguments, bool isInterrupted = false) {
    Floats x = {1, 2, 3, 4, 5, 6};
    Bytes npy = encodeNpy({fb::DType::F32, std::as_bytes(std::span(x))}, shape);
    arguments.insert(arguments.end(),
                     {folder.write("m.sfb", encodeBundle(makeLoopBundle())),
                      "--input", "x=" + folder.write("x.npy", npy), "-o",
                      folder / "y.npy"});
    runFromFiles(parse(arguments), [&] { return isInterrupted; });
  }

  TempFolder folder;
  Shape shape = {6};
};
} // namespace

TEST_F(ToolRun, WritesTheResultAndAReportThatMatchesTheCounters) {
  run({"--steps=2", "--repeat=3", "--report", folder / "r.json"});
  EXPECT_EQ(
      copyAs<float>(readNpyPart(InputFile(folder / "y.npy"), fb::DType::F32,
                                shape, makeWholePart(shape))),
      (Floats{3, 5, 7, 9, 11, 13}));
  auto report = nlohmann::json::parse(folder.read("r.json"));
  EXPECT_EQ(report["bytes_sent"], (Shape{36, 36}));
  EXPECT_EQ(report["measured"]["bytes_sent"], report["bytes_sent"]);
  EXPECT_EQ(report["measured"]["seconds"].size(), 3);
}

TEST_F(ToolRun, WritesNothingAfterAFailure) {
  EXPECT_FAILS(run({"--report", folder / "none/r.json"}), "cannot write");
  EXPECT_FAILS(run({"--report", folder / "./y.npy"}), "also another output");
  EXPECT_FAILS(run({"--report", folder / "m.sfb"}), "also the bundle");
  EXPECT_FAILS(run({"--png", folder / "y.png"}), "but 'y' is f32[6]");
  EXPECT_FAILS(run({}, /*isInterrupted=*/true), "cancelled");
  shape = {2, 3};
  EXPECT_FAILS(run({}), "x.npy: input 'x': expected f32[6]");
  EXPECT_EQ(folder.list(), (Strings{"m.sfb", "x.npy"}));
}

using Pixel = std::array<uint8_t, 3>;

static std::vector<Pixel> preview(const Shape &shape, const Floats &values) {
  Bytes file =
      drawPreview({"y", DType::F32, shape}, std::as_bytes(std::span(values)));
  png_image image{.version = PNG_IMAGE_VERSION};
  EXPECT_TRUE(
      png_image_begin_read_from_memory(&image, file.data(), file.size()));
  EXPECT_EQ(image.width, shape.back());
  std::vector<Pixel> pixels(image.width * image.height);
  EXPECT_TRUE(
      png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr));
  return pixels;
}

TEST(Preview, ShowsThreeChannelsOfTheFirstSampleAsRgb) {
  EXPECT_EQ(preview({2, 3, 1, 2}, {1, -1, -1, -1, -1, 1, 9, 9, 9, 9, 9, 9}),
            (std::vector<Pixel>{{255, 0, 0}, {0, 0, 255}}));
}

TEST(Preview, LightsHighGroundAndSlopesThatFaceTheSun) {
  std::vector<Pixel> ridge = preview({1, 7}, {0, 1, 2, 3, 2, 1, 0});
  EXPECT_LT(ridge[0][0], ridge[1][0]);
  EXPECT_LT(ridge[1][0], ridge[2][0]);
  EXPECT_GT(ridge[1][0], ridge[5][0]);
}

TEST(Preview, SurvivesConstantFieldsAndMarksNaN) {
  std::vector<Pixel> flat = preview({2, 2}, {5, 5, 5, NAN});
  EXPECT_EQ(flat[0], flat[1]);
  EXPECT_NE(flat[0], flat[3]);
  EXPECT_EQ(flat[3], (Pixel{255, 0, 255}));
  EXPECT_EQ(preview({1, 1}, {INFINITY})[0], flat[3]);
}
