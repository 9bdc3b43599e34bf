//===- GraphBase.td - Type constraints that all dialects share ------------===//

#ifndef SUFFUSE_GRAPH_BASE_TD
#define SUFFUSE_GRAPH_BASE_TD

include "dialects/Graph/GraphEnums.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Suffuse_Tensor : StaticShapeTensorOf<[F32, BF16, F16, F64, I32, I64, I1]>;
def Suffuse_FloatTensor : StaticShapeTensorOf<[F32, BF16, F16, F64]>;

#endif // SUFFUSE_GRAPH_BASE_TD
