//===- Dist.h - Meshes, layouts and collectives ---------------------------===//

#ifndef SUFFUSE_DIALECTS_DIST_DIST_H
#define SUFFUSE_DIALECTS_DIST_DIST_H

#include "dialects/Graph/Graph.h"
#include "mlir/IR/BuiltinOps.h"

namespace suffuse::dist {

/// On an argument or a result of the entry function: its pinned layout.
inline constexpr StringLiteral layoutAttrName = "dist.layout";
/// On a localised function: the ranks that run it, and their rank values.
inline constexpr StringLiteral ranksAttrName = "dist.ranks";
inline constexpr StringLiteral rankValuesAttrName = "dist.rank_values";

/// Whether `op` is a reshard, or one of the ops that a reshard becomes.
bool isMove(Operation *op);
LogicalResult verifyMove(Operation *op);

} // namespace suffuse::dist

#include "dialects/Dist/DistDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Dist/DistAttrs.h.inc"

#define GET_OP_CLASSES
#include "dialects/Dist/DistOps.h.inc"

namespace suffuse::dist {

/// Null for a program without stages.
PipelineOp findPipeline(ModuleOp module);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_DIST_H
