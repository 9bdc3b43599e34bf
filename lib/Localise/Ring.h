//===- Ring.h - Attention whose keys stay split ---------------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_RING_H
#define SUFFUSE_LIB_LOCALISE_RING_H

#include "lib/Localise/Moves.h"

namespace suffuse {

/// For each turn, the route of the keys and that of the values. None if the
/// keys are not split.
SmallVector<Route> getRingRoutes(graph::AttentionOp op,
                                 const dist::MeshInfo &mesh);

/// The rank's part of the result, or null if it only passes keys on.
Value buildRing(graph::GraphBuilder &b, RankView &view, graph::AttentionOp op,
                ArrayRef<Route> routes, ArrayRef<Value> operands);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_RING_H
