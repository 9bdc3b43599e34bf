//===- Plan.h - Kernels, and what the runtime executes --------------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_PLAN_H
#define SUFFUSE_DIALECTS_PLAN_PLAN_H

#include "dialects/Dist/Dist.h"
#include "dialects/Grad/Grad.h"

namespace suffuse::plan {

/// The runtime executes it, and it declares all its memory effects.
template <typename OpTy>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as MLIR's traits.
struct Instruction : OpTrait::TraitBase<OpTy, Instruction> {};

/// The tables, the current step and the call's outcome. A device cannot replay
/// an instruction that acts on them.
struct Host : SideEffects::Resource::Base<Host> {
  StringRef getName() final { return "host"; }
};

/// The exchanges that are under way.
struct Network : SideEffects::Resource::Base<Network> {
  StringRef getName() final { return "network"; }
};

} // namespace suffuse::plan

#include "dialects/Plan/PlanDialect.h.inc"
#include "dialects/Plan/PlanEnums.h.inc"
#include "dialects/Plan/PlanInterfaces.h.inc"

#define GET_OP_CLASSES
#include "dialects/Plan/PlanOps.h.inc"

namespace suffuse::plan {

/// On a planned function: the size of its arena.
inline constexpr StringLiteral arenaBytesAttrName = "plan.arena_bytes";
/// The size of each value in its `prepared` space, where they follow each other
/// at aligned offsets.
inline constexpr StringLiteral preparedBytesAttrName = "plan.prepared_bytes";
/// The ports whose parts a `plan.launch` can use inside the whole tensors.
inline constexpr StringLiteral gappedAttrName = "plan.gapped";

/// What the GPU libraries ask for their fastest code.
inline constexpr int64_t bufferAlignment = 256;

/// The most points that one sweep covers. A row of so many floats stays in
/// cache between sweeps, and its f32 sum stays accurate.
inline constexpr int64_t maxSweptPoints = 16384;

/// In an exact module, one thread sums so many floats in their order, also on a
/// GPU. They are fewer bytes to send than the ranks' digits would be.
inline constexpr int64_t fewTerms = 32;

/// How many of a product's factors a CPU holds in 32 bits. Null stands for f32.
int64_t countFactorsOfWord(Type factorType, graph::TargetAttr target);

} // namespace suffuse::plan

#endif // SUFFUSE_DIALECTS_PLAN_PLAN_H
