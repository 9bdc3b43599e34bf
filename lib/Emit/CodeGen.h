//===- CodeGen.h - From the LLVM dialect to instructions ------------------===//

#ifndef SUFFUSE_LIB_EMIT_CODEGEN_H
#define SUFFUSE_LIB_EMIT_CODEGEN_H

#include "dialects/Common.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace suffuse {

/// Optimises a module in the LLVM dialect, and compiles it to an object file
/// or, for a GPU, to PTX.
FailureOr<std::string> generateCode(Operation *module,
                                    llvm::TargetMachine &machine);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CODEGEN_H
