//===- OpInterfaces.td - What each phase asks of an op on tensors ---------===//

#ifndef SUFFUSE_LIB_OPINTERFACES_TD
#define SUFFUSE_LIB_OPINTERFACES_TD

include "mlir/IR/OpBase.td"

class Suffuse_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::suffuse";
}

def BatchingOpInterface : Suffuse_OpInterface<"BatchingOpInterface"> {
  let description = "How an op for one example runs on many.";
  let methods = [InterfaceMethod<
    "Gives the results of all examples, or none to take one at a time.",
    "::llvm::SmallVector<::mlir::Value>", "buildBatched",
    (ins "::suffuse::BatchBuilder &":$builder)>];
}

def ShardingRuleOpInterface : Suffuse_OpInterface<"ShardingRuleOpInterface"> {
  let description = "How an op may be split.";
  let methods = [InterfaceMethod<"Adds the op's factors.",
    "void", "describeRule", (ins "::suffuse::RuleBuilder &":$rule)>];
}

def LocalFormOpInterface : Suffuse_OpInterface<"LocalFormOpInterface"> {
  let description = "What one rank does of an op.";
  let methods = [
    InterfaceMethod<"Gives the rank's part of each result, or null for none.",
      "::llvm::SmallVector<::mlir::Value>", "buildLocal",
      (ins "::suffuse::LocalOpBuilder &":$builder)>,
    InterfaceMethod<"Whether that may depend on more than the parts' shapes.",
      "bool", "dependsOnPosition",
      (ins "const ::suffuse::dist::MeshInfo &":$mesh)>];
}

def MemoryOrderOpInterface : Suffuse_OpInterface<"MemoryOrderOpInterface"> {
  let description = "In which orders in memory an op reads and writes.";
  let methods = [InterfaceMethod<
    "Requires orders of the operands, and sets those of the results.",
    "void", "chooseOrders", (ins "::suffuse::OrderChooser &":$chooser)>];
}

def IndexMapOpInterface : Suffuse_OpInterface<"IndexMapOpInterface"> {
  let description = "Which elements a fusible op reads.";
  let methods = [InterfaceMethod<
    "Fills in the element of an operand that one of the result needs.",
    "void", "mapIndex", (ins "::suffuse::IndexQuery &":$query)>];
}

def LibraryCallOpInterface : Suffuse_OpInterface<"LibraryCallOpInterface"> {
  let description = "How the target's library computes an op.";
  let methods = [InterfaceMethod<"Writes the op's `plan.call`.",
    "void", "buildCall", (ins "::suffuse::CallBuilder &":$builder)>];
}

#endif // SUFFUSE_LIB_OPINTERFACES_TD
