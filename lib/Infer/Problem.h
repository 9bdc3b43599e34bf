//===- Problem.h - A function as decisions about layouts ------------------===//

#ifndef SUFFUSE_LIB_INFER_PROBLEM_H
#define SUFFUSE_LIB_INFER_PROBLEM_H

#include "lib/Infer/Rule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace suffuse {

/// One decision. Most nodes are ops, but so is anything else that ties layouts
/// together: an argument, a result, a value that a loop carries.
struct Node {
  enum Role {
    Op,
    Argument,
    Weight,
    /// A layout that the program asks for.
    Written,
    /// A layout that nothing may change, since the op has no rule.
    Replicated,
  };

  SmallVector<OpOperand *> operands;
  SmallVector<Value> results;
  Rule rule;
  Role role = Op;
  /// The types of its operands and then its results, with their layouts. The
  /// search fills them in, unless the node is pinned.
  SmallVector<Type> types;
  /// Whether only the axes are pinned, and cuts that are as even will do.
  bool hasFreeCuts = false;
  /// Whether only the dimensions that are split are pinned.
  bool isOpen = false;

  bool isPinned() const { return role == Written || role == Replicated; }
  Value getValue(size_t tensor) const {
    return tensor < operands.size() ? operands[tensor]->get()
                                    : results[tensor - operands.size()];
  }
};

/// The nodes of `function`, in program order.
std::vector<Node> findNodes(func::FuncOp function, const dist::MeshInfo &mesh);

/// How often `value` is computed in a call.
double countRepeats(Value value);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_PROBLEM_H
