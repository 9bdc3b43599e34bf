//===- Require.cpp - What passes need of earlier ones ---------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Layout.h"
#include "dialects/Graph/Graph.h"

using namespace suffuse;

LogicalResult dist::requireMesh(ModuleOp module) {
  if (llvm::hasSingleElement(module.getOps<MeshOp>()))
    return success();
  return module.emitError("expected one mesh; run dist-resize-mesh first");
}

static bool lacksLayout(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !isa_and_present<dist::LayoutAttr>(tensor.getEncoding());
}

LogicalResult dist::requireLayouts(ModuleOp module) {
  if (failed(requireMesh(module)))
    return failure();
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    if (op->getParentOfType<graph::TableOp>())
      return WalkResult::advance();
    if (llvm::any_of(op->getOperandTypes(), lacksLayout) ||
        llvm::any_of(op->getResultTypes(), lacksLayout))
      return op->emitOpError(
          "has a tensor with no layout; run dist-infer first");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}
