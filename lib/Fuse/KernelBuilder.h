//===- KernelBuilder.h - Describes a group as a kernel --------------------===//

#ifndef SUFFUSE_LIB_FUSE_KERNELBUILDER_H
#define SUFFUSE_LIB_FUSE_KERNELBUILDER_H

#include "lib/Fuse/Groups.h"

namespace suffuse {

struct BuiltKernel {
  /// Nameless, and in no module yet.
  OwningOpRef<plan::KernelOp> kernel;
  /// The tensors that its arguments stand for.
  SmallVector<Value> inputs;
};

/// The kernel that computes `group` and writes `outputs` among its members.
BuiltKernel buildKernel(const Group &group, ArrayRef<Value> outputs,
                        const Anchors &anchors);

/// Where `kernel` reads only a short stretch of an input, puts an alias of that
/// in its place. Blocks that each read their part of one tensor then have equal
/// kernels.
void narrowInputs(plan::KernelOp kernel, MutableArrayRef<Value> inputs,
                  OpBuilder &builder);

/// Joins neighbouring dimensions that every position treats as one.
void collapseDims(plan::KernelOp kernel);

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_KERNELBUILDER_H
