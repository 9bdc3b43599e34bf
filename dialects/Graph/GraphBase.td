//===- GraphBase.td - Type constraints that all dialects share ------------===//

#ifndef SUFFUSE_GRAPH_BASE_TD
#define SUFFUSE_GRAPH_BASE_TD

include "dialects/Graph/GraphEnums.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Suffuse_Trait<string name, string dialect> : NativeOpTrait<name> {
  let cppNamespace = "::suffuse::" # dialect;
}

// Traits.h says what each of these promises.
def Graph_Fusible : Suffuse_Trait<"Fusible", "graph">;
def Graph_View : Suffuse_Trait<"View", "graph">;
def Graph_Product : Suffuse_Trait<"Product", "graph">;
def Graph_Internal : Suffuse_Trait<"Internal", "graph">;

def Suffuse_Tensor : StaticShapeTensorOf<[F32, BF16, F16, F64, I32, I64, I1]>;
def Suffuse_FloatTensor : StaticShapeTensorOf<[F32, BF16, F16, F64]>;

#endif // SUFFUSE_GRAPH_BASE_TD
