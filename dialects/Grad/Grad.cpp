//===- Grad.cpp - The grad dialect and the constraints of its ops ---------===//

#include "dialects/Grad/Grad.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace suffuse;
using namespace suffuse::grad;

#include "dialects/Grad/GradDialect.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Grad/GradOps.cpp.inc"

void GradDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/Grad/GradOps.cpp.inc"
      >();
}

bool grad::hasBackwardPorts(Operation *function) {
  auto hasMark = [](ArrayAttr all) {
    return all && llvm::any_of(all, [](Attribute each) {
             return cast<DictionaryAttr>(each).contains(backwardAttrName);
           });
  };
  auto signature = cast<FunctionOpInterface>(function);
  return hasMark(signature.getArgAttrsAttr()) ||
         hasMark(signature.getResAttrsAttr());
}

LogicalResult VjpOp::verify() {
  if (getPresent() && shapeOf(getPresent())[0] != std::ssize(getOutputs()))
    return emitOpError("expects to be told of each output whether it is "
                       "present");
  return success();
}

LogicalResult CustomOp::verifyRegions() {
  Block &body = getBody().front();
  if (body.getArgumentTypes() != getResultTypes())
    return emitOpError("expects its body to take a cotangent for each result");
  if (!isa<YieldOp>(body.back()) ||
      body.back().getOperandTypes() != getInputs().getTypes())
    return emitOpError("expects its body to yield a gradient for each input");
  return success();
}

LogicalResult ConvTransposeOp::verify() {
  ArrayRef<int64_t> input = shapeOf(getInput()), filter = shapeOf(getFilter());
  ArrayRef<int64_t> result = shapeOf(*this);
  if (failed(graph::verifyConvolution(*this, result, filter,
                                      {Dims(getStrides()), Dims(getDilations()),
                                       Dims(getPadLow()), Dims(getPadLow())})))
    return failure();
  if (input.size() != result.size() || input[0] != result[0] ||
      input[1] != filter[0])
    return emitOpError("expects an input with the result's batch and the "
                       "filter's outputs");
  if (getBias() && shapeOf(getBias()) != result.slice(1, 1))
    return emitOpError("expects a bias for each channel of its result");
  return success();
}
