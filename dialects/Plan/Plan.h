//===- Plan.h - Kernels, and what the runtime executes --------------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_PLAN_H
#define SUFFUSE_DIALECTS_PLAN_PLAN_H

#include "dialects/Dist/Dist.h"

#include "dialects/Plan/PlanDialect.h.inc"
#include "dialects/Plan/PlanEnums.h.inc"

#define GET_OP_CLASSES
#include "dialects/Plan/PlanOps.h.inc"

namespace suffuse::plan {

/// On a planned function: the size of its arena.
inline constexpr StringLiteral arenaBytesAttrName = "plan.arena_bytes";

/// The most points that one sweep covers. A row of so many floats stays in
/// cache between sweeps, and its f32 sum stays accurate.
inline constexpr int64_t maxSweptPoints = 16384;

/// Whether `op`, on tensors, becomes a launch or a library call.
inline bool isComputation(Operation *op) {
  return isa<DispatchOp, LinearOp, graph::MatmulOp, graph::ConvOp>(op);
}

/// The flat buffers that a kernel of any kind takes.
SmallVector<MemRefType> getBufferTypes(Operation *kernel);

} // namespace suffuse::plan

#endif // SUFFUSE_DIALECTS_PLAN_PLAN_H
