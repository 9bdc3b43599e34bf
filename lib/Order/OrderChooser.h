//===- OrderChooser.h - What an op chooses its orders in memory with ------===//

#ifndef SUFFUSE_LIB_ORDER_ORDERCHOOSER_H
#define SUFFUSE_LIB_ORDER_ORDERCHOOSER_H

#include "dialects/Plan/MemoryOrder.h"

namespace suffuse {

inline Dims getRowMajor(Value value) { return dimRange(0, rankOf(value)); }

inline bool hasOrder(Value value, ArrayRef<int64_t> order) {
  return plan::isSameOrder(shapeOf(value), plan::getOrder(value), order);
}

/// A result is row-major unless its op sets another order, or leaves it free.
class OrderChooser {
public:
  void visit(Block &block);

  /// Gives the result of `op` the order of an operand, or leaves it free.
  void followOperands(Operation *op);
  /// That of `value`, which becomes row-major if it is free.
  Dims getSettledOrder(Value value);
  /// Reorders the operand, if it has another order.
  void require(OpOperand &use, ArrayRef<int64_t> order);
  void requireRowMajor(Operation *op);

  /// The values that will take the order of their first consumer.
  DenseSet<Value> free;
  /// By route.
  DenseMap<Attribute, Dims> sentOrders;
  /// By port, for each saved value. None until it is written.
  DenseMap<Attribute, std::optional<Dims>> savedOrders;

private:
  void settle(Value value, ArrayRef<int64_t> order);
  void visitLoop(LoopLikeOpInterface loop);
  void visitBranches(Operation *op);
  void requireResultOrders(Operation *op, Block &block);

  DenseMap<std::pair<Value, Attribute>, Value> reorders;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_ORDER_ORDERCHOOSER_H
