//===- suffuse-opt.cpp - Runs passes on IR --------------------------------===//

#include "lib/Compiler/Pipeline.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  suffuse::registerDialects(registry);
  suffuse::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs Suffuse's passes on IR\n", registry));
}
