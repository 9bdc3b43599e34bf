//===- OpInterfaces.cpp - What each phase asks of an op on tensors --------===//

#include "lib/OpInterfaces.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace suffuse;

#include "lib/OpInterfaces.cpp.inc"

LogicalResult
suffuse::requireOfEachOp(ModuleOp module, StringRef what,
                         function_ref<bool(Operation *)> isCovered) {
  auto check = [&](Operation *op) -> WalkResult {
    if (isa<graph::TableOp>(op))
      return WalkResult::skip();
    if (isa<RegionBranchOpInterface>(op) ||
        op->hasTrait<OpTrait::IsTerminator>() || isCovered(op))
      return WalkResult::advance();
    return op->emitOpError("has no ") << what;
  };
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.getBody().walk<WalkOrder::PreOrder>(check).wasInterrupted())
      return failure();
  return success();
}
