//===- MeshAxes.h - What the sampler ops ask of the mesh ------------------===//

#ifndef SUFFUSE_LIB_EXPAND_VECTORISE_MESHAXES_H
#define SUFFUSE_LIB_EXPAND_VECTORISE_MESHAXES_H

#include "dialects/Dist/Dist.h"
#include "dialects/Graph/Builder.h"

namespace suffuse {

/// How many ranks `axes` span. Reports at `user` those that are unknown.
FailureOr<int64_t> countRanks(Operation *user, ArrayRef<StringAttr> axes);

/// A `dist.constrain` on the program's mesh, if it has one.
Value constrain(graph::GraphBuilder &b, Value value,
                ArrayRef<dist::SplitAttr> dims, ArrayRef<StringAttr> rootAxes,
                bool isOpen);

/// Lets `value` move even in strict mode, where no user could ask for that.
/// If it `isWhole`, every rank then has all of it.
Value allowReshard(graph::GraphBuilder &b, Value value, bool isWhole = false);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_VECTORISE_MESHAXES_H
