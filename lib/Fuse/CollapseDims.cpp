//===- CollapseDims.cpp - Fewer and longer loops --------------------------===//
//
// An elementwise kernel over dense buffers ends up with one dimension, whatever
// its shape, so its vectors are full and it has one tail rather than one for
// each row.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/KernelBuilder.h"

using namespace suffuse;

void suffuse::collapseDims(plan::KernelOp kernel) {
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    if (plan::getPosition(op))
      ops.push_back(op);
  });

  Dims extents = kernel.getExtents();
  int64_t parallel = std::ssize(kernel.getParallel());
  for (int64_t minor = std::ssize(extents) - 1; minor > 0; --minor) {
    int64_t major = minor - 1;
    auto treatsAsOne = [&](Operation *op) {
      auto outer = plan::getStride(plan::getPosition(op), major);
      auto inner = plan::getStride(plan::getPosition(op), minor);
      return outer && inner && *outer == *inner * extents[minor];
    };
    if (minor == parallel || !llvm::all_of(ops, treatsAsOne))
      continue;

    Builder builder(kernel.getContext());
    Index renumbered;
    for (int64_t dim = 0; dim < std::ssize(extents); ++dim)
      renumbered.push_back(dim == major
                               ? builder.getAffineConstantExpr(0)
                               : builder.getAffineDimExpr(dim - (dim > major)));
    for (Operation *op : ops)
      plan::setPosition(op, plan::getPosition(op).replaceDims(renumbered));
    extents[major] *= extents[minor];
    extents.erase(extents.begin() + minor);
    parallel -= minor < parallel;
  }
  kernel.setParallel(ArrayRef(extents).take_front(parallel));
  kernel.setSwept(ArrayRef(extents).drop_front(parallel));
}
