//===- WidenedWeights.cpp - Values that are weights in a wider type -------===//

#include "lib/Localise/WidenedWeights.h"
#include "dialects/Dist/Dist.h"

using namespace suffuse;

static constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();

static bool isMatrix(Value value) {
  return countOf(value) > 1 &&
         countOf(value) > *llvm::max_element(shapeOf(value));
}

SetVector<Operation *> suffuse::findWidenedWeights(func::FuncOp function,
                                                   SymbolTable &symbols) {
  // For what depends on weights alone: the fewest bytes that its elements have
  // had on their way. What is repeated to fill a tensor does not count.
  DenseMap<Value, int64_t> fewest;
  SetVector<Operation *> widened;
  function.walk([&](Operation *op) {
    auto read = dyn_cast<dist::ReadOp>(op);
    if (op->getNumResults() != 1 ||
        !isa<RankedTensorType>(op->getResult(0).getType()) ||
        op->getNumRegions() > 0)
      return;
    Value result = op->getResult(0);
    int64_t own = getElementBytes(elementOf(result));
    if (isa<arith::ConstantOp>(op))
      fewest[result] = unbounded;
    if (read && symbols.lookup<dist::WeightOp>(read.getPort()))
      fewest[result] = own;
    if (op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperands(),
                      [&](Value operand) { return fewest.contains(operand); }))
      return;

    if (isa<graph::BroadcastOp>(op) && graph::enlarges(op)) {
      fewest[result] = unbounded;
      return;
    }
    int64_t bytes = unbounded;
    if (op->hasTrait<graph::View>() || graph::isElementwise(op))
      for (Value operand : op->getOperands())
        if (!elementOf(operand).isInteger(1))
          bytes = std::min(bytes, fewest.at(operand));
    if (own > bytes && isMatrix(result))
      widened.insert(op);
    fewest[result] = std::min(bytes, own);
  });
  return widened;
}
