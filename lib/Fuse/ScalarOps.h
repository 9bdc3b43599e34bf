//===- ScalarOps.h - Elementwise ops on one element -----------------------===//
//
// Inside a kernel a narrow float is an f32 that its own type could hold. Each
// op rounds its result, as in eager PyTorch, so a value is the same number to
// every reader, whatever is fused or stored.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_FUSE_SCALAROPS_H
#define SUFFUSE_LIB_FUSE_SCALAROPS_H

#include "dialects/Graph/Builder.h"

namespace suffuse {

Type getComputeType(Type elementType);

/// One element of a splat constant.
Value buildScalarConstant(graph::GraphBuilder &b, arith::ConstantOp splat);

/// One element of the elementwise `op`, from one element of each operand.
Value buildScalarOp(graph::GraphBuilder &b, Operation *op,
                    ArrayRef<Value> operands);

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_SCALAROPS_H
