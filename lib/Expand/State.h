//===- State.h - Turns reads and writes of state into values --------------===//

#ifndef SUFFUSE_LIB_EXPAND_STATE_H
#define SUFFUSE_LIB_EXPAND_STATE_H

#include "dialects/Graph/Builder.h"
#include "dialects/Sampler/Sampler.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace suffuse {

/// Refuses a state that changes its type, or is anything but read and written.
LogicalResult checkState(func::FuncOp entry);

/// For guidance or a map, whose body runs for `count` examples. Has the body
/// take each state from outside that it writes as a further argument, and
/// yield its next value. Gives those states, which now stack the examples'.
FailureOr<SmallVector<sampler::StateOp>> passStateThrough(Operation *op,
                                                          int64_t count);

/// Removes all state. What outlives a call gets an argument and a result.
LogicalResult removeState(func::FuncOp entry);

Value readState(graph::GraphBuilder &b, sampler::StateOp state);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_STATE_H
