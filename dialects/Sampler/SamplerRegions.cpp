//===- SamplerRegions.cpp - Constraints of the ops that hold a model ------===//

#include "dialects/Sampler/Sampler.h"

#include <fmt/format.h>

using namespace suffuse;
using namespace suffuse::sampler;

/// `stack` has `count` of `like` along a new dimension `dim`.
static LogicalResult verifyStack(Operation *op, StringRef name, Value stack,
                                 RankedTensorType like, int64_t dim,
                                 int64_t count) {
  Dims shape(like.getShape());
  shape.insert(shape.begin() + dim, count);
  Type expected = like.clone(shape);
  if (stack.getType() == expected)
    return success();
  return op->emitOpError("expects ")
         << name << " of type " << expected << ", but got " << stack.getType();
}

/// A call may choose other times, so this holds every level in the window to
/// the bound, and not only those of the default schedule.
static LogicalResult verifyChurn(LoopOp op, const Churn &churn) {
  if (!isa<VpAttr>(op.getScheduler()) || !churn.isInSigma || churn.level ||
      churn.low > 1)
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

bool LoopOp::isRollout() {
  return isa_and_nonnull<FlowSdeAttr, FlowCpsAttr>(getSolverAttr());
}

static bool drawsNoise(Attribute scheduler) {
  if (auto tabulated = dyn_cast<TabulatedAttr>(scheduler))
    return tabulated.getDraws() > 0;
  auto diffusers = dyn_cast<DiffusersAttr>(scheduler);
  return diffusers && diffusers.read().drawsNoise();
}

static int64_t countDraws(Attribute scheduler, int64_t steps) {
  auto tabulated = dyn_cast<TabulatedAttr>(scheduler);
  return tabulated ? tabulated.countCalls(steps) * tabulated.getDraws() : steps;
}

static LogicalResult verifySolver(LoopOp op) {
  Attribute solver = op.getSolverAttr();
  bool isOwn = isOwnSolver(op.getScheduler());
  if (op.isRollout() && !isFlowMatching(op.getScheduler()))
    return op.emitOpError("takes a flow step only with diffusers' "
                          "FlowMatchEulerDiscreteScheduler");
  if (!op.isRollout() && (op.getNoiseLevel() || op.getWindow()))
    return op.emitOpError(
        "takes a noise level or a window only with a flow step");
  if (isOwn && solver && !op.isRollout())
    return op.emitOpError("has the solver ")
           << solver << ", but a scheduler of diffusers is its own";
  if (!isOwn && !solver)
    return op.emitOpError("needs a solver");
  bool needsPrediction = !isOwn && !isa<OwnStepAttr>(solver);
  if (needsPrediction && !op.getPrediction())
    return op.emitOpError("needs to know what the model predicts");
  if (!needsPrediction &&
      (op.getPrediction() || op.getDenoisingType() != DenoisingType::Ode))
    return op.emitOpError("takes no prediction and no denoising type with ")
           << (isOwn ? "a scheduler of diffusers" : "its own step");

  std::optional<Churn> churn =
      solver ? Solver::get(solver).churn : std::nullopt;
  if (op.getNoise() && !churn && !op.isRollout() &&
      !drawsNoise(op.getScheduler()))
    return op.emitOpError("has noise, but its step draws none");
  return churn ? verifyChurn(op, *churn) : success();
}

static LogicalResult verifyKept(LoopOp op, std::optional<int64_t> steps) {
  if (op.getTimeEval() && (op.getTimeEval()->empty() || !op.getStates()))
    return op.emitOpError(
        "needs both steps in time_eval and a result for them");
  if (op.getKept().size() > (op.isRollout() && !op.getTimeEval() ? 2 : 1))
    return op.emitOpError("keeps log-probabilities only beside all states of a "
                          "rollout, and nothing else");
  if (!op.getStates())
    return success();

  Dims kept = op.getKeptSteps();
  for (int64_t step : kept)
    if (steps && (step < 0 || step >= *steps))
      return op.emitOpError("has ")
             << step << " in time_eval, outside [0, " << *steps << ")";
  int64_t slots = std::ssize(kept);
  if (kept.empty())
    slots =
        std::max(steps.value_or(1) + 1,
                 rankOf(op.getStates()) > 1 ? shapeOf(op.getStates())[1] : 0);
  RankedTensorType latents = typeOf(op.getLatents());
  if (failed(verifyStack(op, "states", op.getStates(), latents, 1, slots)))
    return failure();
  auto each = RankedTensorType::get(latents.getShape().take_front(),
                                    Float32Type::get(op.getContext()));
  return op.getLogProbs() ? verifyStack(op, "log-probabilities",
                                        op.getLogProbs(), each, 1, slots - 1)
                          : success();
}

LogicalResult LoopOp::verify() {
  if (rankOf(getLatents()) == 0)
    return emitOpError("needs latents with a batch dimension");
  if (failed(verifySolver(*this)) ||
      failed(verifyTimes(*this, getScheduler(), getTimes())) ||
      failed(verifySeeds(*this, getSeeds(), getLatents())) ||
      failed(verifyWindow(*this, getWindow())))
    return failure();
  std::optional<int64_t> steps = countSteps(getTimes());
  if (getNoise() && steps &&
      failed(verifyStack(*this, "noise", getNoise(), typeOf(getLatents()), 0,
                         countDraws(getScheduler(), *steps))))
    return failure();
  return verifyKept(*this, steps);
}

static LogicalResult verifyYield(Operation *op, TypeRange expected,
                                 unsigned region = 0) {
  auto yield = dyn_cast<YieldOp>(op->getRegion(region).front().back());
  if (yield && yield.getOperandTypes() == expected)
    return success();
  return op->emitOpError("expects its body to yield ") << expected;
}

LogicalResult LoopOp::verifyRegions() {
  if ((*this)->getParentOfType<LoopOp>())
    return emitOpError("cannot stand inside another loop");
  Block &body = getBody().front();
  Type type = getLatents().getType();
  bool isWholeStep = isa_and_nonnull<OwnStepAttr>(getSolverAttr());
  if (body.getNumArguments() != (isWholeStep ? 3 : 2) ||
      body.getArgument(0).getType() != type)
    return emitOpError("expects its body to take latents of type ")
           << type << (isWholeStep ? " and two times" : " and a time");
  for (Value time : body.getArguments().drop_front())
    if (failed(verifyTimeOfEachSample(*this, time.getType(), getLatents())))
      return failure();
  if (getPreviews() && (*this)->getParentOfType<MapOp>())
    return emitOpError("has no previews inside a map");
  if (getAfter().empty())
    return verifyYield(*this, type);
  if (isRollout())
    return emitOpError("cannot change the latents after a step of a rollout, "
                       "whose log-probability would no longer be theirs");
  if (getAfter().size() > 1 ||
      TypeRange(getAfter().front().getArguments()) != TypeRange(type))
    return emitOpError("expects one 'after' that takes latents of type ")
           << type;
  return success(succeeded(verifyYield(*this, type)) &&
                 succeeded(verifyYield(*this, type, /*region=*/1)));
}

LogicalResult StepCacheOp::verifyRegions() {
  if (getInputs().getTypes() != getResultTypes())
    return emitOpError("expects its results to have the types of its inputs");
  return verifyYield(*this, getResultTypes());
}

LogicalResult GuidanceOp::verifyRegions() {
  if (getUncond().getTypes() != getCond().getTypes() ||
      TypeRange(getBody().getArguments()) != getCond().getTypes())
    return emitOpError(
        "expects both branches and its body to take the same types");
  if (rankOf(*this) == 0)
    return emitOpError("needs a result with a batch dimension");
  if (!getScale()) {
    if (getRescale() || shapeOf(*this).front() != 2)
      return emitOpError("without a scale, gives its two branches stacked");
    return verifyYield(*this, getType().clone(shapeOf(*this).drop_front()));
  }
  for (Value factor : {Value(getScale()), Value(getRescale())})
    if (factor && rankOf(factor) == 1 &&
        shapeOf(factor) != shapeOf(*this).take_front())
      return emitOpError("expects one scale, or one for each sample of ")
             << getType() << ", but got " << factor.getType();
  return verifyYield(*this, getType());
}

LogicalResult MapOp::verifyRegions() {
  if ((*this)->getParentOfType<MapOp>() ||
      (*this)->getParentOfType<GuidanceOp>())
    return emitOpError("cannot stand inside another map, or inside guidance");
  if (static_cast<int64_t>(getBatchSize()) < 1)
    return emitOpError("needs a positive batch_size, but got ")
           << static_cast<int64_t>(getBatchSize());
  if (getNumResults() == 0)
    return emitOpError("needs a result");
  SmallVector<Type> parts = {
      RankedTensorType::get({}, IntegerType::get(getContext(), 64))};
  for (Value batch : llvm::concat<Value>(getInputs(), getResults())) {
    if (rankOf(batch) == 0 ||
        shapeOf(batch).take_front() != shapeOf(getResult(0)).take_front())
      return emitOpError("expects one number of examples, but got ")
             << batch.getType() << " and " << getResult(0).getType();
    parts.push_back(typeOf(batch).clone(shapeOf(batch).drop_front()));
  }
  TypeRange arguments = ArrayRef(parts).drop_back(getNumResults());
  if (TypeRange(getBody().getArguments()) != arguments)
    return emitOpError("expects its body to take ") << arguments;
  return verifyYield(*this, ArrayRef(parts).take_back(getNumResults()));
}
