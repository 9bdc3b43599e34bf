//===- Host.h - Code that runs on the host's processor --------------------===//
//
// Every bundle has some, since tables are computed there on any target.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_HOST_HOST_H
#define SUFFUSE_LIB_EMIT_HOST_HOST_H

#include "dialects/Plan/Plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace suffuse {

/// The module @host inside `module`, which is created if need be.
ModuleOp getHostModule(ModuleOp module);

/// An empty host function with the name of `source`. The runtime passes its
/// `packed` buffers in one array, and then the `others`.
func::FuncOp createHostFunction(Operation *source, ArrayRef<Type> packed,
                                ArrayRef<Type> others);

/// Gives each such function, once in the LLVM dialect, that signature.
void addEntryPoints(ModuleOp host);

class Processor {
public:
  /// `name` is LLVM's for a processor of the host's architecture, or empty for
  /// the host's own, and then extensions for products, as in `znver4+amx-bf16`.
  /// Reports an error at `loc` if there is none.
  static FailureOr<Processor> get(StringRef name, Location loc);
  /// One that the host of any GPU can stand in for.
  static FailureOr<Processor> getPortable(Location loc);

  llvm::TargetMachine &getMachine() const { return *machine; }
  unsigned getVectorBits() const;
  /// As `#graph.target` has them.
  bool hasBf16Dots() const;
  bool hasInt8Dots() const;
  bool hasBf16Tiles() const;
  /// The extensions that code may use.
  std::vector<std::string> getFeatures() const;

private:
  std::shared_ptr<llvm::TargetMachine> machine;
};

/// Links an ELF object file into a shared object.
FailureOr<std::string> linkSharedObject(StringRef object, Location loc);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_HOST_HOST_H
