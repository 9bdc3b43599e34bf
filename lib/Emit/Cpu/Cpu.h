//===- Cpu.h - Code for the host's processor ------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CPU_H
#define SUFFUSE_LIB_EMIT_CPU_CPU_H

#include "dialects/Plan/Plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace suffuse {

/// The nested module that holds all code for the host.
inline constexpr StringLiteral hostModuleName = "host";
/// On a kernel, once it is emitted: the number of its tasks.
inline constexpr StringLiteral tasksAttrName = "plan.tasks";
/// On a host function: how many of its first arguments come in one array.
inline constexpr StringLiteral packedAttrName = "plan.packed";

/// Fills `function`, which takes the kernel's buffers and a range of tasks.
/// Gives the number of tasks.
int64_t emitKernelLoops(plan::KernelOp kernel, func::FuncOp function,
                        unsigned vectorBits);

class Processor {
public:
  /// `name` is LLVM's for a processor of the host's architecture, or empty for
  /// the host's own. Reports an error at `loc` if there is none.
  static FailureOr<Processor> get(StringRef name, Location loc);

  llvm::TargetMachine &getMachine() const { return *machine; }
  unsigned getVectorBits() const;
  /// The extensions that code may use.
  std::vector<std::string> getFeatures() const;

private:
  std::shared_ptr<llvm::TargetMachine> machine;
};

/// Links an ELF object file into a shared object.
FailureOr<std::string> linkSharedObject(StringRef object, Location loc);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CPU_H
