//===- CodeGen.h - From vector code to a target's instructions ------------===//

#ifndef SUFFUSE_LIB_EMIT_CODEGEN_H
#define SUFFUSE_LIB_EMIT_CODEGEN_H

#include "dialects/Common.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace suffuse {

/// Converts functions on scalars, vectors and memrefs to the LLVM dialect. A
/// memref argument becomes a bare pointer.
LogicalResult lowerToLLVM(ModuleOp module);

/// Optimises a module in the LLVM dialect, and compiles it to an object file.
FailureOr<std::string> generateCode(ModuleOp module,
                                    llvm::TargetMachine &machine);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CODEGEN_H
