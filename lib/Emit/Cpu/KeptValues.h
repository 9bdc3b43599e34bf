//===- KeptValues.h - What later sweeps need not compute again ------------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_KEPTVALUES_H
#define SUFFUSE_LIB_EMIT_CPU_KEPTVALUES_H

#include "dialects/Plan/Plan.h"

#include "llvm/ADT/MapVector.h"

namespace suffuse {

/// Noise and elementary functions cost more than a trip through the cache. This
/// maps each op whose result holds some, and that an earlier sweep has computed
/// too, to that earlier op. Ops that only such ops use are left out.
llvm::MapVector<Operation *, Operation *>
findRepeatedWork(plan::KernelOp kernel);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_KEPTVALUES_H
