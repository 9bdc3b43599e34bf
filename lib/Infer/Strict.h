//===- Strict.h - What strict mode refuses --------------------------------===//
//
// In strict mode an axis leaves a dimension only where the program says so. A
// halo is not refused, nor a local slice: the first is part of what an op
// reads, and the second moves nothing. RMS and layer norms take their operands
// as they lie, or not at all.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_INFER_STRICT_H
#define SUFFUSE_LIB_INFER_STRICT_H

#include "lib/Infer/Problem.h"

namespace suffuse {

/// Whether only the program may ask for this reshard.
bool mustBeWritten(const dist::Layout &from, const dist::Layout &to);

/// Whether `choice` splits a dimension that a norm needs whole in strict mode.
bool breaksStrictNorm(const Rule &rule, const Choice &choice);

/// Reports each fault of a solved plan, whose values have their types.
LogicalResult checkStrictness(ArrayRef<Node> nodes, const dist::MeshInfo &mesh);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_STRICT_H
