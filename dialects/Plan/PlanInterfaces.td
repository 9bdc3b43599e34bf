//===- PlanInterfaces.td - What all kernels have in common ----------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_PLANINTERFACES_TD
#define SUFFUSE_DIALECTS_PLAN_PLANINTERFACES_TD

include "mlir/IR/OpBase.td"

def Plan_KernelOpInterface : OpInterface<"KernelOpInterface"> {
  let cppNamespace = "::suffuse::plan";
  let description = "A symbol that `plan.dispatch` and `plan.launch` can run.";
  let methods = [
    InterfaceMethod<"The flat buffers that it takes.",
      "::llvm::SmallVector<::mlir::MemRefType>", "getBufferTypes">,
    InterfaceMethod<"How many of those, at the end of the list, it writes.",
      "int64_t", "countWritten">,
    InterfaceMethod<"Two for each multiply-add of a product, for the report.",
      "int64_t", "countFlops">,
    InterfaceMethod<"What it reads and writes, each element once, for the report.",
      "int64_t", "countBytes">,
    InterfaceMethod<"Settled when it is emitted.",
      "::std::optional<uint64_t>", "getTasks", (ins),
      "return $_op.getTasks();">,
    InterfaceMethod<"Settled when it is emitted for a GPU.",
      "::std::optional<uint64_t>", "getThreads", (ins),
      "return $_op.getThreads();">];
}

#endif // SUFFUSE_DIALECTS_PLAN_PLANINTERFACES_TD
