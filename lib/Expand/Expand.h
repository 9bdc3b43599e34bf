//===- Expand.h - The parts of the expand phase ---------------------------===//

#ifndef SUFFUSE_LIB_EXPAND_EXPAND_H
#define SUFFUSE_LIB_EXPAND_EXPAND_H

#include "dialects/Graph/Builder.h"
#include "dialects/Sampler/Sampler.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace suffuse {

/// The function named @main, or else the only public one. Reports an error and
/// gives null if there is neither.
func::FuncOp findEntry(ModuleOp module);

/// Inlines every call in `entry`.
LogicalResult inlineCalls(func::FuncOp entry);

/// Replaces `op` with graph ops, and a `sampler.noise` if it draws.
void expandFlowStep(sampler::FlowStepOp op);

/// Replaces `op` with state and a branch. `number` tells it from the others.
void expandStepCache(sampler::StepCacheOp op, int64_t number);

/// Replaces the ops of the grad dialect. Of the sampler's, only guidance,
/// maps and state may be left.
LogicalResult expandGradients(func::FuncOp entry);

/// These two replace `op`, whose body must hold no sampler op but for state.
LogicalResult expandGuidance(sampler::GuidanceOp op);
LogicalResult expandMap(sampler::MapOp op);

/// Refuses the first tensor with too many elements. `module` need not be valid:
/// the verifiers compute with extents, so this goes before them.
mlir::LogicalResult checkElementCounts(mlir::ModuleOp module);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_EXPAND_H
