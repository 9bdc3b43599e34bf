//===- Backend.h - From an emitted module to a bundle ---------------------===//

#ifndef SUFFUSE_LIB_EMIT_BACKEND_H
#define SUFFUSE_LIB_EMIT_BACKEND_H

#include "dialects/Common.h"
#include "dialects/Graph/Graph.h"
#include "dialects/Plan/Plan.h"
#include "lib/Bundle/Schema.h"
#include "lib/Emit/Cuda/Gpu.h"
#include "lib/Emit/Host/Host.h"

namespace suffuse {

struct Backend {
  /// Reports an error at `loc` if there is no such model of the target.
  static FailureOr<Backend> get(graph::TargetAttr target, Location loc);

  Processor processor;
  std::optional<Gpu> gpu;
};

/// The bundle of an emitted module, with code for its target.
FailureOr<fb::BundleT> makeBundle(ModuleOp module);

/// All of the bundle except its target and its code.
fb::BundleT writeBundle(ModuleOp module);

/// Optimises a module in the LLVM dialect, and compiles it to an object file
/// or, for a GPU, to PTX.
FailureOr<std::string> generateCode(Operation *module,
                                    llvm::TargetMachine &machine);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_BACKEND_H
