//===- Pooling.cpp - How ranks share a weight that they all need ----------===//

#include "lib/Infer/Pooling.h"

using namespace suffuse;

Axes suffuse::findReplicatedAxes(const Mesh &mesh, const Sharding &layout,
                                 std::optional<int64_t> stageAxis) {
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(mesh.getSizes()); ++axis)
    if (mesh.getSizes()[axis] > 1 && axis != stageAxis &&
        !llvm::is_contained(layout.rootAxes, axis) &&
        !dist::splitsOver(layout, axis))
      axes.push_back(axis);
  return axes;
}

bool suffuse::passesWeightOn(Operation *op) {
  return op->hasTrait<graph::View>() || graph::isElementwise(op) ||
         dist::isMove(op) || isa<dist::ConstrainOp>(op);
}
