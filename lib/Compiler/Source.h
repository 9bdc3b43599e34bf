//===- Source.h - IR text, parsed, and the diagnostics about it -----------===//

#ifndef SUFFUSE_LIB_COMPILER_SOURCE_H
#define SUFFUSE_LIB_COMPILER_SOURCE_H

#include "dialects/Common.h"
#include "mlir/IR/BuiltinOps.h"
#include "suffuse/Compiler.h"
#include "llvm/Support/SourceMgr.h"

namespace suffuse {

/// Leaves out a byte-order mark, which MLIR's parser refuses.
std::unique_ptr<llvm::MemoryBuffer> copyText(StringRef text, StringRef name);

/// One compilation's context. Diagnostics are collected, and never printed.
class Source {
public:
  Source(StringRef text, StringRef name);

  ModuleOp getModule() { return *module; }

  /// Throws the diagnostics as a `CompileError` if `result` is a failure.
  void check(LogicalResult result) const;
  template <typename T>
  T take(FailureOr<T> result) const {
    check(result);
    return std::move(*result);
  }

private:
  llvm::SourceMgr files;
  MLIRContext context;
  std::string messages;
  llvm::raw_string_ostream stream;
  SourceMgrDiagnosticHandler handler;
  std::vector<suffuse::Diagnostic> diagnostics;
  OwningOpRef<ModuleOp> module;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_COMPILER_SOURCE_H
