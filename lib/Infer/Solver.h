//===- Solver.h - Chooses how each op is split ----------------------------===//

#ifndef SUFFUSE_LIB_INFER_SOLVER_H
#define SUFFUSE_LIB_INFER_SOLVER_H

#include "lib/Infer/Rule.h"

namespace suffuse {

/// One decision. Most nodes are ops, but so is anything else that ties layouts
/// together: an argument, a result, a value that a loop carries.
struct Node {
  SmallVector<OpOperand *> operands;
  SmallVector<Value> results;
  /// Absent if the node is pinned, in which case its types are already given.
  std::optional<Rule> rule;
  /// The types that the node needs and gives, with their layouts.
  SmallVector<Type> operandTypes, resultTypes;
};

/// Fills in the types of all nodes, which are in program order.
void solveLayouts(MutableArrayRef<Node> nodes, const dist::MeshInfo &mesh);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_SOLVER_H
