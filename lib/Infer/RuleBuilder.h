//===- RuleBuilder.h - What an op describes its rule with -----------------===//

#ifndef SUFFUSE_LIB_INFER_RULEBUILDER_H
#define SUFFUSE_LIB_INFER_RULEBUILDER_H

#include "lib/Infer/Rule.h"

namespace suffuse {

struct RuleBuilder : Rule {
  /// One dimension of an operand or a result, which may be absent.
  struct Use {
    Use(RuleTensor *tensor, int64_t dim, graph::Window window = {})
        : Use(tensor, dim, Binding{window}) {}
    Use(RuleTensor *tensor, int64_t dim, Binding binding)
        : tensor(tensor), dim(dim), binding(std::move(binding)) {}

    RuleTensor *tensor;
    int64_t dim;
    Binding binding;
  };

  explicit RuleBuilder(Operation *op)
      : Rule(op->getOperandTypes(), op->getResultTypes()),
        operandCount(op->getNumOperands()),
        keepsSumsWhole(graph::roundsSums(op) && graph::isExact(op)) {}

  RuleTensor *operand(int64_t index = 0) { return &tensors[index]; }
  RuleTensor *optional(const MutableOperandRange &range) {
    return range.empty() ? nullptr : operand(range[0].getOperandNumber());
  }
  RuleTensor *result(int64_t index = 0) {
    return &tensors[operandCount + index];
  }

  void add(Factor factor, ArrayRef<Use> uses) {
    if (keepsSumsWhole && factor.kind != Factor::Parallel)
      return;
    for (const Use &use : uses)
      if (use.tensor)
        use.tensor->dims[use.dim].emplace_back(use.binding).factor =
            std::ssize(factors);
    factors.push_back(factor);
  }

  /// Adds the factor that is dimension `dim` of the first result.
  void addParallel(int64_t dim, SmallVector<Use> uses) {
    uses.push_back({result(), dim});
    add({result()->shape[dim]}, uses);
  }

  /// As above, for a factor that reads the first operand through a window.
  /// Segments pass only a window that does no more than shift them.
  void addWindowed(int64_t dim, graph::Window window) {
    addParallel(dim, {{operand(), dim, window}});
    factors.back().isContiguous =
        window != graph::Window{.offset = window.offset} || window.offset < 0 ||
        window.offset + result()->shape[dim] > operand()->shape[dim];
  }

  void setProduct(double multiplyAdds) {
    work = multiplyAdds;
    isProduct = true;
  }

  int64_t operandCount;
  /// Whether the op rounds in an order that a split of its terms would change,
  /// and must not. Only its parallel factors are then added.
  bool keepsSumsWhole;
  /// Whether every rank must have all of every tensor, whatever that costs.
  bool isReplicated = false;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_RULEBUILDER_H
