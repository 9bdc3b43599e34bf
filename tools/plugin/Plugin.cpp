//===- Plugin.cpp - Suffuse's dialects and passes, for mlir-opt -----------===//

#include "lib/Compiler/Pipeline.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Suffuse", SUFFUSE_VERSION,
          [](mlir::DialectRegistry *registry) {
            suffuse::registerDialects(*registry);
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Suffuse", SUFFUSE_VERSION,
          suffuse::registerPasses};
}
