//===- suffuse-compile.cpp - Compiles IR to a bundle ----------------------===//

#include "lib/Support/Fail.h"
#include "lib/Support/Files.h"
#include "lib/Support/Units.h"
#include "suffuse/Compiler.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>
#include <fmt/format.h>

using namespace suffuse;

/// As in "h=5us,100GB/s".
static Link parseLink(std::string_view text) {
  size_t equals = text.rfind('='), comma = text.find(',', equals);
  if (comma == std::string_view::npos)
    fail("expected an axis, a latency and a bandwidth, as "
         "in h=5us,100GB/s, given {:?}",
         text);
  return {std::string(trim(text.substr(0, equals))),
          parseLatency(text.substr(equals + 1, comma - equals - 1)),
          parseBandwidth(text.substr(comma + 1))};
}

/// Gives each value of an option to `take`, and names the option if that fails.
static CLI::Option *addOption(CLI::App &app, const std::string &name,
                              const std::function<void(std::string_view)> &take,
                              const std::string &description) {
  return app.add_option(name, CLI::callback_t(), description)
      ->each([name, take](const std::string &value) {
        try {
          take(value);
        } catch (const Error &error) {
          fail("{}: {}", name, error.what());
        }
      });
}

static void addLayoutOptions(CLI::App &app, CompileOptions &options) {
  app.add_flag("--strict", options.strict,
               "Refuse reshards that the program does not ask for");
  app.add_flag("--auto-layout", options.autoLayout,
               "Also split over the axes that no layout names");
  addOption(
      app, "--memory-limit",
      [&](std::string_view text) { options.memoryLimit = parseBytes(text); },
      "The most memory for each rank, as in 24GiB")
      ->type_name("SIZE");
  addOption(
      app, "--link",
      [&](std::string_view text) { options.links.push_back(parseLink(text)); },
      "One axis's latency and bandwidth, as in h=5us,100GB/s; repeatable")
      ->type_name("LINK")
      ->take_all();
}

static int run(int argc, char **argv) {
  CLI::App app("Compiles a sampler to a bundle that suffuse-run executes.",
               "suffuse-compile");
  app.footer("Example:\n"
             "  suffuse-compile terrain.mlir -o terrain.sfb --mesh h=4");
  app.set_version_flag("--version", "suffuse-compile " SUFFUSE_VERSION);
  CompileOptions options;
  std::string bundlePath, reportPath;
  app.add_option("input", options.sourceName, "The program, as IR")->required();
  app.add_option("-o,--output", bundlePath, "Where to write the bundle")
      ->required();
  app.add_option("--mesh", options.mesh,
                 "New sizes for the mesh's axes, as in h=4,w=2");
  app.add_option(
      "--target", options.target,
      "cpu or cuda (this machine's), or as in cpu:x86-64-v3, cuda:sm_90");
  app.add_option("--precision", options.precision,
                 "f32; tf32 for f32 products on a GPU's tensor cores; fp8 or "
                 "int8 for those of weights that are quantized to it");
  app.add_option(
      "--quantize", options.quantize,
      "int8 or fp8, to keep the weights of large products in 8 bits");
  app.add_flag("--exact", options.exact,
               "The same bits on any mesh and at any batch size");
  addLayoutOptions(app, options);
  app.add_flag(
      "--unfused", options.unfused,
      "Keep ops apart, so that suffuse-run --check-finite can name one (slow)");
  bool explains = false;
  app.add_flag("--explain", explains,
               "Print the collectives, and which rank holds what");
  app.add_option("--report", reportPath,
                 "Where to write what one call costs, as JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    return app.exit(request);
  }

  std::vector<uint8_t> text = InputFile(options.sourceName).readFirst();
  refuseLfsPointer(text);
  std::string source(text.begin(), text.end());
  for (const std::string &output : {bundlePath, reportPath})
    if (std::error_code ignored;
        std::filesystem::equivalent(output, options.sourceName, ignored))
      fail("writing {} would replace the input", output);
  if (!reportPath.empty() && std::filesystem::weakly_canonical(
                                 std::filesystem::absolute(reportPath)) ==
                                 std::filesystem::weakly_canonical(
                                     std::filesystem::absolute(bundlePath)))
    fail("the bundle and the report cannot both be {}", reportPath);
  checkEnding(bundlePath, ".sfb");
  checkEnding(reportPath, ".json");

  CompileResult result;
  try {
    result = compile(source, options);
  } catch (const Error &diagnostics) {
    fmt::print(stderr, "{}\n", diagnostics.what());
    return 1;
  }
  FileTransaction files;
  files.add(bundlePath, result.bundle);
  std::vector<uint8_t> report(result.report.begin(), result.report.end());
  if (!reportPath.empty())
    files.add(reportPath, report);
  files.commit();
  if (explains)
    fmt::print("{}", result.explanation);
  if (std::fflush(stdout) != 0)
    fail("cannot print the explanation: {}", std::strerror(errno));
  return 0;
}

int main(int argc, char **argv) {
  // A limit on the size of files then fails a write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(argc, argv);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
