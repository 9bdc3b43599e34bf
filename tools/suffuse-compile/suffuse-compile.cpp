//===- suffuse-compile.cpp - Compiles IR to a bundle ----------------------===//

#include "lib/Bundle/Files.h"
#include "suffuse/Compiler.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

using namespace suffuse;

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
      "cpu (this machine), cuda, or as in cpu:x86-64-v3, cuda:sm_90");
  app.add_option("--report", reportPath,
                 "Where to write what one call costs, as JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    return app.exit(request);
  }

  MappedFile file(options.sourceName);
  std::string source(file.getBytes().begin(), file.getBytes().end());
  for (const std::string &output : {bundlePath, reportPath})
    if (std::error_code ignored;
        std::filesystem::equivalent(output, options.sourceName, ignored))
      throw Error(fmt::format("writing {} would replace the input", output));
  if (!reportPath.empty() && std::filesystem::weakly_canonical(
                                 std::filesystem::absolute(reportPath)) ==
                                 std::filesystem::weakly_canonical(
                                     std::filesystem::absolute(bundlePath)))
    throw Error(
        fmt::format("the bundle and the report cannot both be {}", reportPath));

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
  return 0;
}

int main(int argc, char **argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
