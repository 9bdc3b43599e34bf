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

/// For each turn but the first, the routes of the keys and the values, and then
/// those of their gradients if they go home.
SmallVector<Route> getRingRoutes(graph::AttentionGradOp op,
                                 const dist::MeshInfo &mesh);

/// The rank's parts of the three gradients, each null where it holds none.
SmallVector<Value> buildRing(graph::GraphBuilder &b, RankView &view,
                             graph::AttentionGradOp op, ArrayRef<Route> routes,
                             ArrayRef<Value> operands);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_RING_H
