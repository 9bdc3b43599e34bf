//===- Gpu.h - The GPU that device code is for ----------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_GPU_H
#define SUFFUSE_LIB_EMIT_CUDA_GPU_H

#include "dialects/Common.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace suffuse {

/// The `gpu.module` @device inside `module`, which is created if need be.
Operation *getDeviceModule(ModuleOp module);

class Gpu {
public:
  /// `architecture` is such as "sm_90", or empty for the oldest that is known.
  /// Reports an error at `loc` if it is not known.
  static FailureOr<Gpu> get(StringRef architecture, Location loc);

  /// The latest that all of this machine's GPUs can run. With none, the oldest.
  static StringRef findInstalledArchitecture();

  llvm::TargetMachine &getMachine() const { return *machine; }
  StringRef getArchitecture() const;

  /// The cubin for `ptx`, or nothing if there is no ptxas.
  FailureOr<std::string> assemble(StringRef ptx, Location loc) const;

private:
  std::shared_ptr<llvm::TargetMachine> machine;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_GPU_H
