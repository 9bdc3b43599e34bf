//===- Require.h - What passes need of earlier ones -----------------------===//
//
// A pass can be run alone, on any IR. These say which pass must go before it.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_REQUIRE_H
#define SUFFUSE_DIALECTS_DIST_REQUIRE_H

#include "mlir/IR/BuiltinOps.h"

namespace suffuse::dist {

llvm::LogicalResult requireMesh(mlir::ModuleOp module);

/// Requires a mesh, and a layout on every tensor that the ranks compute.
llvm::LogicalResult requireLayouts(mlir::ModuleOp module);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_REQUIRE_H
