//===- Sampler.cpp - The sampler dialect and its constraints --------------===//

#include "dialects/Sampler/Sampler.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

using namespace suffuse;
using namespace suffuse::sampler;

static constexpr int64_t maxSteps = 1'000'000;

static ParseResult parseTypeIfOther(OpAsmParser &parser, Type usual,
                                    Type &type) {
  type = usual;
  return failure(succeeded(parser.parseOptionalArrow()) &&
                 parser.parseType(type));
}

static void printTypeIfOther(OpAsmPrinter &printer, Operation *, Type usual,
                             Type type) {
  if (type != usual)
    printer << " -> " << type;
}

#include "dialects/Sampler/SamplerDialect.cpp.inc"
#include "dialects/Sampler/SamplerEnums.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Sampler/SamplerTypes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Sampler/SamplerOps.cpp.inc"

void SamplerDialect::initialize() {
  registerAttributes();
  addTypes<TimesType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Sampler/SamplerOps.cpp.inc"
      >();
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

LogicalResult LossWeightOp::verify() {
  Dims shape(shapeOf(getTime()));
  if (std::optional<int64_t> channels = countChannels(getScheduler()))
    shape.push_back(*channels);
  Type expected = typeOf(getTime()).clone(shape);
  if (getType() == expected)
    return success();
  return emitOpError("gives ") << expected << ", not " << getType();
}

template <typename Op>
static LogicalResult verifyNoising(Op op) {
  if (op.getChi2() && !isa<StudentTEdmAttr>(op.getScheduler()))
    return op.emitOpError("takes chi2 only for Student-t noise, not for ")
           << op.getScheduler();
  return verifyTimeOfEachSample(op, op.getTime().getType(), op);
}

LogicalResult InitLatentsOp::verify() { return verifyNoising(*this); }

LogicalResult AddNoiseOp::verify() { return verifyNoising(*this); }

LogicalResult DenoiserOp::verify() {
  return verifyTimeOfEachSample(*this, getTime().getType(), *this);
}

LogicalResult FlowStepOp::inferReturnTypes(MLIRContext *context,
                                           std::optional<Location> loc,
                                           ValueRange operands, DictionaryAttr,
                                           OpaqueProperties, RegionRange,
                                           SmallVectorImpl<Type> &types) {
  constexpr size_t samplePosition = 3;
  if (operands.size() <= samplePosition)
    return emitOptionalError(loc, "a flow step needs a sample");
  Type type = operands[samplePosition].getType();
  auto sample = dyn_cast<RankedTensorType>(type);
  if (!sample || sample.getRank() < 2)
    return emitOptionalError(
        loc, "a flow step needs a sample of at least two dimensions, not ",
        type);
  ArrayRef<int64_t> field = sample.getShape();
  Dims each(field.size(), 1);
  each[0] = field[0];
  ArrayRef<int64_t> shapes[] = {
      field, field.take_front(), field, each, each, each, {}, field};
  for (ArrayRef<int64_t> shape : shapes)
    types.push_back(RankedTensorType::get(shape, Float32Type::get(context)));
  return success();
}

LogicalResult FlowStepOp::verify() {
  if (shapeOf(getSigmas())[0] - 1 != shapeOf(getTimesteps())[0])
    return emitOpError("expects one more sigma than timesteps, but got ")
           << getSigmas().getType() << " and " << getTimesteps().getType();
  if (rankOf(getTimestep()) == 1 &&
      shapeOf(getTimestep()) != shapeOf(getSample()).take_front())
    return emitOpError("expects one timestep for each sample of ")
           << getSample().getType() << ", but got " << getTimestep().getType();
  if (getNoise() && getGiven())
    return emitOpError("takes noise or prev_sample, not both");
  for (Value field : {getModelOutput(), getNoise(), getGiven()})
    if (field && shapeOf(field) != shapeOf(getSample()))
      return emitOpError("expects the shape of ")
             << getSample().getType() << ", but got " << field.getType();
  return success();
}

/// Unknown for a function's argument, until that function is inlined.
static std::optional<int64_t> countSteps(Value times) {
  if (auto timesteps = times.getDefiningOp<TimestepsOp>())
    return timesteps.getSteps();
  if (auto given = times.getDefiningOp<GivenTimesOp>())
    return countOf(given.getValues()) - 1;
  return std::nullopt;
}

static LogicalResult verifyStack(LoopOp op, StringRef name, Value stack,
                                 int64_t count) {
  Dims shape = {count};
  llvm::append_range(shape, shapeOf(op.getLatents()));
  Type expected = typeOf(op.getLatents()).clone(shape);
  if (stack.getType() == expected)
    return success();
  return op.emitOpError("expects ")
         << name << " of type " << expected << ", but got " << stack.getType();
}

/// A call may choose other times, so this holds every level in the window to
/// the bound, and not only those of the default schedule.
static LogicalResult verifyChurn(LoopOp op, const Churn &churn) {
  if (!isa<VpAttr>(op.getScheduler()) || !churn.isInSigma || churn.low > 1)
    return success();
  double highest = (1 + churn.gamma) * std::min(churn.high, 1.0);
  if (highest <= 1)
    return success();
  return op.emitOpError(fmt::format(
      "may churn sigma up to {:g}, but under vp it cannot pass 1; set S_max "
      "below {:g}",
      highest, 1 / (1 + churn.gamma)));
}

Dims LoopOp::getKeptSteps() {
  Dims steps(getTimeEval().value_or(ArrayRef<int64_t>()));
  llvm::sort(steps);
  steps.erase(llvm::unique(steps), steps.end());
  return steps;
}

LogicalResult LoopOp::verify() {
  std::optional<Churn> churn = Solver::get(getSolver()).churn;
  if (churn && failed(verifyChurn(*this, *churn)))
    return failure();
  if (getNoise() && !churn)
    return emitOpError("has noise, but ") << getSolver() << " draws none";
  std::optional<int64_t> steps = countSteps(getTimes());
  if (getNoise() && steps &&
      failed(verifyStack(*this, "noise", getNoise(), *steps)))
    return failure();

  if (!getTimeEval() && !getStates())
    return success();
  Dims kept = getKeptSteps();
  if (kept.empty() || !getStates())
    return emitOpError("needs both steps in time_eval and a result for them");
  for (int64_t step : kept)
    if (steps && (step < 0 || step >= *steps))
      return emitOpError("has ")
             << step << " in time_eval, outside [0, " << *steps << ")";
  return verifyStack(*this, "states", getStates(), std::ssize(kept));
}

LogicalResult LoopOp::verifyRegions() {
  if ((*this)->getParentOfType<LoopOp>())
    return emitOpError("cannot stand inside another loop");
  Block &body = getBody().front();
  Type type = getLatents().getType();
  auto yield = dyn_cast<YieldOp>(body.back());
  if (body.getNumArguments() != 2 || body.getArgument(0).getType() != type)
    return emitOpError("expects its body to take latents of type ")
           << type << " and a time";
  if (!yield || yield.getPrediction().getType() != type)
    return emitOpError("expects its body to yield ") << type;
  return verifyTimeOfEachSample(*this, body.getArgument(1).getType(),
                                getLatents());
}
