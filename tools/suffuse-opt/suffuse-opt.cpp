//===- suffuse-opt.cpp - Runs passes on IR --------------------------------===//

#include "lib/Compiler/Pipeline.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

static constexpr llvm::StringLiteral description =
    R"(Runs Suffuse's passes on IR.

Examples:
  suffuse-opt terrain.mlir --suffuse-pipeline="until=collect mesh=h=4"
  suffuse-opt terrain.mlir --suffuse-expand --suffuse-infer
)";

int main(int argc, char **argv) {
  llvm::cl::SetVersionPrinter([](llvm::raw_ostream &out) {
    out << "suffuse-opt " SUFFUSE_VERSION "\n";
  });
  mlir::DialectRegistry registry;
  suffuse::registerDialects(registry);
  suffuse::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, description, registry));
}
