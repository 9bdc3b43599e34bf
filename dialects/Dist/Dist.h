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

/// A reshard, or one of the ops that a reshard becomes.
template <typename OpTy>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as MLIR's traits.
struct Move : OpTrait::TraitBase<OpTy, Move> {};

inline bool isMove(Operation *op) { return op->hasTrait<Move>(); }
LogicalResult verifyMove(Operation *op);

} // namespace suffuse::dist

#include "dialects/Dist/DistDialect.h.inc"
#include "dialects/Dist/DistEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Dist/DistAttrs.h.inc"

#define GET_OP_CLASSES
#include "dialects/Dist/DistOps.h.inc"

namespace suffuse::dist {

/// Null for a program without stages.
PipelineOp findPipeline(ModuleOp module);

} // namespace suffuse::dist

#endif // SUFFUSE_DIALECTS_DIST_DIST_H
