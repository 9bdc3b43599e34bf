//===- ScalarOps.h - Elementwise ops on one element -----------------------===//
//
// Inside a kernel a narrow float is an f32. It is rounded where it is stored
// and where the program casts to it, and nowhere else.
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
