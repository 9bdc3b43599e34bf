//===- suffuse-opt.cpp - Runs passes on IR --------------------------------===//

#include "lib/Compiler/Pipeline.h"
#include "lib/Compiler/Source.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace suffuse;

static constexpr StringLiteral description =
    R"(Runs Suffuse's passes on IR.

Examples:
  suffuse-opt terrain.mlir --suffuse-pipeline="until=collect mesh=h=4"
  suffuse-opt terrain.mlir --suffuse-expand --suffuse-infer
)";

/// LLVM's library brings hundreds, which `--help-hidden` still lists.
static void hideOptionsOfLlvm() {
  for (auto &[name, option] : llvm::cl::getRegisteredOptions())
    if (!name.starts_with("help") && name != "version")
      option->setHiddenFlag(llvm::cl::Hidden);
}

static LogicalResult processFile(StringRef inputPath, StringRef outputPath,
                                 DialectRegistry &registry,
                                 const MlirOptMainConfig &config) {
  std::string error;
  auto input = openInputFile(inputPath, &error);
  auto output = input ? openOutputFile(outputPath, &error) : nullptr;
  if (!output) {
    llvm::errs() << "error: " << error << "\n";
    return failure();
  }
  if (failed(MlirOptMain(
          output->os(),
          copyText(input->getBuffer(), input->getBufferIdentifier()), registry,
          config)))
    return failure();
  output->keep();
  return success();
}

int main(int argc, char **argv) {
  hideOptionsOfLlvm();
  llvm::cl::SetVersionPrinter([](llvm::raw_ostream &out) {
    out << "suffuse-opt " SUFFUSE_VERSION "\n";
  });
  DialectRegistry registry;
  registerDialects(registry);
  suffuse::registerPasses();
  auto [input, output] =
      registerAndParseCLIOptions(argc, argv, description, registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM handlers(argc, argv);
  return asMainReturnCode(processFile(input, output, registry, config));
}
