//===- Sampler.cpp - The sampler dialect and its constraints --------------===//

#include "dialects/Sampler/Sampler.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

using namespace suffuse;
using namespace suffuse::sampler;

static constexpr int64_t maxSteps = 1'000'000;

static std::string toString(double value) { return fmt::format("{}", value); }

/// Takes `7` as well as `7.0`.
static FailureOr<Real> parseReal(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  Attribute number;
  if (parser.parseAttribute(number))
    return failure();
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return Real(integer.getValue().signedRoundToDouble());
  auto real = dyn_cast<FloatAttr>(number);
  if (real && real.getValue().isFinite())
    return Real(real.getValueAsDouble());
  return parser.emitError(loc, "expected a finite number");
}

static void printReal(AsmPrinter &printer, Real real) {
  printer.printFloat(APFloat(real.value));
}

#include "dialects/Sampler/SamplerDialect.cpp.inc"
#include "dialects/Sampler/SamplerEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Sampler/SamplerAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Sampler/SamplerTypes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Sampler/SamplerOps.cpp.inc"

void SamplerDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Sampler/SamplerAttrs.cpp.inc"
      >();
  addTypes<TimesType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Sampler/SamplerOps.cpp.inc"
      >();
}

LogicalResult EdmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              Real sigmaMin, Real sigmaMax, Real rho,
                              Real sigmaData, Real, Real pStd) {
  for (auto [name, value] : {std::pair("sigma_min", sigmaMin),
                             {"rho", rho},
                             {"sigma_data", sigmaData}})
    if (value <= 0)
      return emitError() << name << " must be positive, but is "
                         << toString(value);
  if (sigmaMax < sigmaMin)
    return emitError() << "sigma_max " << toString(sigmaMax)
                       << " is below sigma_min " << toString(sigmaMin);
  if (pStd < 0)
    return emitError() << "p_std must not be negative, but is "
                       << toString(pStd);
  return success();
}

LogicalResult HeunAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               Real alpha) {
  if (alpha > 0 && alpha <= 1)
    return success();
  return emitError() << "Heun's alpha must lie in (0, 1], but is "
                     << toString(alpha);
}

static LogicalResult verifyTimeOfEachSample(Operation *op, Type time,
                                            Value latents) {
  auto vector = dyn_cast<RankedTensorType>(time);
  if (vector && isa<FloatType>(vector.getElementType()) &&
      vector.getRank() == 1 &&
      vector.getShape() == shapeOf(latents).take_front())
    return success();
  return op->emitOpError("expects one time for each sample of ")
         << latents.getType() << ", but got " << time;
}

LogicalResult TimestepsOp::verify() {
  int64_t steps = getStepsAttr().getInt();
  if (steps < 1)
    return emitOpError("needs at least one step, but got ") << steps;
  if (steps > maxSteps)
    return emitOpError("takes at most ")
           << maxSteps << " steps, but got " << steps;
  return success();
}

LogicalResult GivenTimesOp::verify() {
  if ((*this)->getParentOfType<LoopOp>())
    return emitOpError("cannot stand inside a loop");
  if (shapeOf(getValues())[0] >= 2)
    return success();
  return emitOpError("needs at least two times, but got ")
         << getValues().getType();
}

LogicalResult InitLatentsOp::verify() {
  return verifyTimeOfEachSample(*this, getTime().getType(), *this);
}

LogicalResult AddNoiseOp::verify() {
  return verifyTimeOfEachSample(*this, getTime().getType(), *this);
}

LogicalResult LoopOp::verifyRegions() {
  if ((*this)->getParentOfType<LoopOp>())
    return emitOpError("cannot stand inside another loop");
  Block &body = getBody().front();
  auto yield = dyn_cast<YieldOp>(body.back());
  if (body.getNumArguments() != 2 || body.getArgument(0).getType() != getType())
    return emitOpError("expects its body to take latents of type ")
           << getType() << " and a time";
  if (!yield || yield.getPrediction().getType() != getType())
    return emitOpError("expects its body to yield ") << getType();
  return verifyTimeOfEachSample(*this, body.getArgument(1).getType(), *this);
}
