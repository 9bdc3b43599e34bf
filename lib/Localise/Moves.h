//===- Moves.h - One rank's share in collectives --------------------------===//

#ifndef SUFFUSE_LIB_LOCALISE_MOVES_H
#define SUFFUSE_LIB_LOCALISE_MOVES_H

#include "lib/Localise/LocalOps.h"

namespace suffuse {

/// One transfer among all ranks. Neither layout is partial.
struct Route {
  dist::ExchangeKind kind;
  StringRef reason;
  RankedTensorType from, to;
  /// If several tensors travel as one, the dimensions of each that move.
  SmallVector<Dims, 0> movedDims;
  /// Set once it is declared.
  FlatSymbolRefAttr symbol;
};

/// Whether a rank's share in `route` depends on more than the shapes of its
/// parts.
bool dependsOnPosition(const Route &route, const dist::MeshInfo &mesh);

Route getMoveRoute(Operation *move, const dist::MeshInfo &mesh);

/// The rank's parts of the results of `move`, from its parts of the operands.
/// Each is null where it holds none.
SmallVector<Value> buildMove(graph::GraphBuilder &b, RankView &view,
                             Operation *move, const Route &route,
                             ArrayRef<Value> operands);

/// The rank's part of what `route` delivers, from its part of the source.
Value buildExchange(graph::GraphBuilder &b, RankView &view, const Route &route,
                    Value source);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_MOVES_H
