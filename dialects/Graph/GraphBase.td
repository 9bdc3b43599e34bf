//===- GraphBase.td - The graph dialect, and what all dialects share ------===//

#ifndef SUFFUSE_GRAPH_BASE_TD
#define SUFFUSE_GRAPH_BASE_TD

include "dialects/Graph/GraphEnums.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::suffuse::graph";
  let summary = "Tensor operations on static shapes";
  let description = [{
    Models come in as `graph` ops, with upstream `arith` and `math` for all
    elementwise work, and `sampler` ops expand into them. The dialect settles
    what is computed. It leaves open where each element lives, which `dist`
    decides, and how it is computed, which `plan` does.

    The same ops serve for whole tensors and, later, for one rank's part.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasConstantMaterializer = 1;
  let hasCanonicalizer = 1;
}

def Graph_ReductionAttr : EnumAttr<Graph_Dialect, Graph_Reduction, "reduction">;
def Graph_UpdateAttr : EnumAttr<Graph_Dialect, Graph_Update, "update">;
def Graph_NormKindAttr : EnumAttr<Graph_Dialect, Graph_NormKind, "norm">;
def Graph_DistributionAttr
    : EnumAttr<Graph_Dialect, Graph_Distribution, "distribution">;

class Suffuse_Trait<string name, string dialect> : NativeOpTrait<name> {
  let cppNamespace = "::suffuse::" # dialect;
}

// Traits.h says what each of these promises.
def Graph_Fusible : Suffuse_Trait<"Fusible", "graph">;
def Graph_View : Suffuse_Trait<"View", "graph">;
def Graph_Product : Suffuse_Trait<"Product", "graph">;
def Graph_Internal : Suffuse_Trait<"Internal", "graph">;

def Suffuse_Tensor : StaticShapeTensorOf<
  [F32, BF16, F16, F64, I32, I64, I1, I8, F8E4M3FN, F8E5M2]>;
def Suffuse_FloatTensor : StaticShapeTensorOf<[F32, BF16, F16, F64]>;

#endif // SUFFUSE_GRAPH_BASE_TD
