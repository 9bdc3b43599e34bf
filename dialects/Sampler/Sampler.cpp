//===- Sampler.cpp - The sampler dialect and its constraints --------------===//

#include "dialects/Sampler/Sampler.h"
#include "lib/Support/Limits.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace suffuse;
using namespace suffuse::sampler;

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
  addTypes<StateType, TimesType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Sampler/SamplerOps.cpp.inc"
      >();
}

LogicalResult sampler::verifyTimeOfEachSample(Operation *op, Type time,
                                              Value latents) {
  auto vector = dyn_cast<RankedTensorType>(time);
  if (vector && isa<FloatType>(vector.getElementType()) &&
      vector.getRank() == 1 &&
      vector.getShape() == shapeOf(latents).take_front())
    return success();
  return op->emitOpError("expects one time for each sample of ")
         << latents.getType() << ", but got " << time;
}

LogicalResult sampler::verifySeeds(Operation *op, Value seeds, Value samples) {
  if (!seeds || (shapeOf(seeds)[1] == 2 &&
                 shapeOf(seeds).take_front() == shapeOf(samples).take_front()))
    return success();
  return op->emitOpError("expects a seed and an index for each sample of ")
         << samples.getType() << ", but got " << seeds.getType();
}

LogicalResult sampler::verifyWindow(Operation *op, Value window) {
  if (!window || countOf(window) == 2)
    return success();
  return op->emitOpError("expects a window's first step and its end, but got ")
         << window.getType();
}

bool sampler::isFlowMatching(Attribute scheduler) {
  auto diffusers = dyn_cast<DiffusersAttr>(scheduler);
  return diffusers && diffusers.read().kind == DiffusersConfig::Kind::FlowMatch;
}

bool sampler::isOwnSolver(Attribute scheduler) {
  return isa<DiffusersAttr, TabulatedAttr>(scheduler);
}

LogicalResult sampler::verifyTimes(Operation *op, Attribute scheduler,
                                   Value times) {
  auto tabulated = times.getDefiningOp<TabulatedTimesOp>();
  if (tabulated ? tabulated.getScheduler() != scheduler
                : isa<TabulatedAttr>(scheduler) && countSteps(times))
    return op->emitOpError("has the times of another scheduler");
  bool isDiffusers = isa<DiffusersAttr>(scheduler);
  if (auto timesteps = times.getDefiningOp<TimestepsOp>();
      timesteps && timesteps.getScheduler() != scheduler &&
      (isDiffusers || isa<DiffusersAttr>(timesteps.getScheduler())))
    return op->emitOpError("has the times of another scheduler");
  if (times.getDefiningOp<GivenTimesOp>() && isDiffusers &&
      !isFlowMatching(scheduler))
    return op->emitOpError("takes given times only under flow matching, or "
                           "with a linear-Gaussian scheduler");
  return success();
}

LogicalResult FirstTimeOp::verify() {
  auto timesteps = getTimes().getDefiningOp<TimestepsOp>();
  if ((timesteps && isa<DiffusersAttr>(timesteps.getScheduler())) ||
      getTimes().getDefiningOp<TabulatedTimesOp>())
    return emitOpError("needs the times of a linear-Gaussian scheduler; "
                       "'sampler.schedule' reads those of diffusers");
  return success();
}

LogicalResult ScheduleOp::verify() {
  int64_t rank = getPart() == SchedulePart::InitNoiseSigma ? 0 : 1;
  if (rankOf(*this) != rank)
    return emitOpError("gives a tensor of rank ")
           << rank << ", not " << getType();
  if (rank > 0 && isa<TabulatedAttr>(getScheduler()))
    return emitOpError("gives only init_noise_sigma of a tabulated scheduler");
  auto diffusers = dyn_cast<DiffusersAttr>(getScheduler());
  if (getPart() == SchedulePart::Sigmas && diffusers &&
      llvm::is_contained(
          {DiffusersConfig::Kind::Ddim, DiffusersConfig::Kind::Ddpm},
          diffusers.read().kind))
    return emitOpError("cannot give sigmas, which DDIM and DDPM do not have");
  return verifyTimes(*this, getScheduler(), getTimes());
}

LogicalResult TimestepsOp::verify() {
  if (isa<TabulatedAttr>(getScheduler()))
    return emitOpError("cannot give the times of a tabulated scheduler; "
                       "'sampler.tabulated_times' does");
  int64_t steps = getStepsAttr().getInt();
  if (steps < 1)
    return emitOpError("needs at least one step, but got ") << steps;
  int64_t most = maxSteps;
  if (auto diffusers = dyn_cast<DiffusersAttr>(getScheduler())) {
    DiffusersConfig config = diffusers.read();
    if (config.lacksSpacing && !getSigmas())
      return emitOpError("needs, beside image_seq_len, ")
             << StringRef(DiffusersConfig::evenSigmasAdvice);
    most = config.getMostSteps().value_or(most);
  }
  if (steps > most)
    return emitOpError("takes at most ") << most << " steps, but got " << steps;
  if (getSigmas() && !isFlowMatching(getScheduler()))
    return emitOpError("takes sigmas only under flow matching");
  if (getSigmas() && shapeOf(getSigmas())[0] != steps)
    return emitOpError("expects a sigma for each of ")
           << steps << " steps, but got " << getSigmas().getType();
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

LogicalResult TabulatedTimesOp::verify() {
  if ((*this)->getParentOfType<LoopOp>())
    return emitOpError("cannot stand inside a loop");
  TabulatedAttr scheduler = getScheduler();
  DenseSet<std::pair<int64_t, int64_t>> seen;
  bool hasDefault = false;
  for (RunAttr run : getRuns().getAsRange<RunAttr>()) {
    int64_t steps = run.getSteps(), start = run.getStart();
    auto refuse = [&] {
      return emitOpError("for ") << steps << " steps from step " << start;
    };
    int64_t calls = scheduler.countCalls(steps) - start * scheduler.getOrder();
    if (calls < 1)
      return refuse() << " would not call the model";
    ShapedType type = run.getRows().getType();
    if (type.getDimSize(0) != calls ||
        type.getDimSize(1) != scheduler.countColumns())
      return refuse() << " expects " << calls << " rows of "
                      << scheduler.countColumns() << " coefficients, but got "
                      << type;
    if (!seen.insert({steps, start}).second)
      return refuse() << " has two runs";
    hasDefault |= steps == getStepsAttr().getInt();
  }
  if (!hasDefault)
    return emitOpError("has no run of its ")
           << getStepsAttr().getInt() << " steps";
  return success();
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

LogicalResult NoiseOp::verify() {
  return verifySeeds(*this, getSeeds(), *this);
}

LogicalResult InitLatentsOp::verify() {
  return failure(failed(verifyNoising(*this)) ||
                 failed(verifySeeds(*this, getSeeds(), *this)));
}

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
  ArrayRef<int64_t> shapes[] = {field, field.take_front(),
                                field, each,
                                each,  each,
                                {},    field,
                                field, each,
                                each};
  for (ArrayRef<int64_t> shape : shapes)
    types.push_back(RankedTensorType::get(shape, Float32Type::get(context)));
  return success();
}

LogicalResult FlowStepOp::verify() {
  if (shapeOf(getSigmas())[0] - 1 != shapeOf(getTimesteps())[0])
    return emitOpError("expects one more sigma than timesteps, but got ")
           << getSigmas().getType() << " and " << getTimesteps().getType();
  std::pair<StringRef, Value> numbers[] = {{"timestep", getTimestep()},
                                           {"noise level", getNoiseLevel()}};
  for (auto [name, each] : numbers)
    if (each && rankOf(each) == 1 &&
        shapeOf(each) != shapeOf(getSample()).take_front())
      return emitOpError("expects one ")
             << name << " for each sample of " << getSample().getType()
             << ", but got " << each.getType();
  if (getNoise() && getGiven())
    return emitOpError("takes noise or prev_sample, not both");
  for (Value field : {getModelOutput(), getNoise(), getGiven()})
    if (field && shapeOf(field) != shapeOf(getSample()))
      return emitOpError("expects the shape of ")
             << getSample().getType() << ", but got " << field.getType();
  return verifyWindow(*this, getWindow());
}

std::optional<int64_t> sampler::countSteps(Value times) {
  if (auto timesteps = times.getDefiningOp<TimestepsOp>())
    return timesteps.getSteps();
  if (auto given = times.getDefiningOp<GivenTimesOp>())
    return countOf(given.getValues()) - 1;
  if (auto tabulated = times.getDefiningOp<TabulatedTimesOp>())
    return tabulated.getSteps();
  return std::nullopt;
}
