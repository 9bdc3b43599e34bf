//===- Formula.cpp - The functions of a user's own scheduler --------------===//
//
// A formula is written for one number. It is elementwise, so its ops can be
// repeated at any shape, and on the scalars of a table.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Sampling/Scheduler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;

static func::FuncOp findFormula(Operation *from, FlatSymbolRefAttr name) {
  return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(from, name);
}

static bool isFitForFormula(Operation &op) {
  if (!graph::isElementwise(&op) && !isa<arith::ConstantOp>(op))
    return false;
  auto type = dyn_cast<RankedTensorType>(op.getResult(0).getType());
  return type && type.getRank() == 0 &&
         (type.getElementType().isF64() || type.getElementType().isInteger(1));
}

static LogicalResult checkFormula(Operation *user, FlatSymbolRefAttr name) {
  func::FuncOp formula = findFormula(user, name);
  Builder builder(user->getContext());
  Type number = RankedTensorType::get({}, builder.getF64Type());
  if (!formula || formula.isExternal() ||
      formula.getFunctionType() != builder.getFunctionType(number, number))
    return user->emitError("the scheduler needs ")
           << name << " to be a function from " << number << " to " << number;
  for (Operation &op : formula.front().without_terminator())
    if (!isFitForFormula(op))
      return op.emitError("the scheduler's ")
             << name << " may hold only elementwise ops on one f64 or i1, not "
             << "this '" << op.getName() << "'";
  return success();
}

LogicalResult suffuse::checkFormulas(Operation *op) {
  auto checkAll = [&](Attribute attr) {
    WalkResult result = attr.walk([&](FlatSymbolRefAttr name) {
      return WalkResult(checkFormula(op, name));
    });
    return failure(result.wasInterrupted());
  };
  if (auto loop = dyn_cast<sampler::LoopOp>(op);
      loop && loop.getSolver() && failed(checkAll(*loop.getSolver())))
    return failure();
  auto custom = op->getAttrOfType<sampler::CustomAttr>("scheduler");
  if (!custom)
    return success();
  if ((isa<sampler::TimestepsOp>(op) && !custom.getTimesteps()) ||
      (isa<sampler::SampleTimeOp>(op) && !custom.getSampleTime()) ||
      (isa<sampler::LossWeightOp>(op) && !custom.getLossWeight()))
    return op->emitError("the scheduler has no function for ")
           << op->getName().stripDialect();
  return checkAll(custom);
}

Value suffuse::applyFormula(graph::GraphBuilder &b, FlatSymbolRefAttr name,
                            Value x) {
  Block &body = findFormula(b.builder.getBlock()->getParentOp(), name).front();
  auto tensor = dyn_cast<RankedTensorType>(x.getType());
  IRMapping values;
  values.map(body.getArgument(0), b.cast(x, b.builder.getF64Type()));
  for (Operation &op : body.without_terminator()) {
    Value result = op.getResult(0);
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      auto number = cast<TypedAttr>(cast<DenseElementsAttr>(constant.getValue())
                                        .getSplatValue<Attribute>());
      values.map(result, tensor ? b.splat(number, tensor.getShape())
                                : b.create<arith::ConstantOp>(number));
      continue;
    }
    auto operands = llvm::map_to_vector(
        op.getOperands(), [&](Value from) { return values.lookup(from); });
    Type type = tensor ? tensor.clone(elementOf(result)) : elementOf(result);
    values.map(result, b.recreate(&op, operands, type));
  }
  return b.cast(values.lookup(body.getTerminator()->getOperand(0)),
                getElementTypeOrSelf(x));
}
