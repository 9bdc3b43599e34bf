//===- State.cpp - Turns reads and writes of state into values ------------===//
//
// A walk in program order knows what each state holds. A loop that writes one
// carries it, and a branch that does gives it as a result.
//
// Guidance and maps come first, innermost first, since their bodies are then
// vectorised. Outside such an op a state has a new first dimension, for the
// examples, and is read just before it and written just after.
//
// The runtime starts a state that outlives the call from zeros. Any other
// initial value is chosen by a flag, which is such a state too.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/State.h"
#include "dialects/Dist/StageMap.h"
#include "dialects/Grad/Grad.h"
#include "lib/Expand/Vectorise/BatchBuilder.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace suffuse;
using sampler::ReadOp;
using sampler::StateOp;
using sampler::WriteOp;

/// What `op` reads or writes, if it does.
static StateOp findState(Operation *op) {
  return isa<ReadOp, WriteOp>(op)
             ? op->getOperands().back().getDefiningOp<StateOp>()
             : nullptr;
}

static RankedTensorType getAccessedType(Operation *access) {
  return typeOf(isa<ReadOp>(access) ? access->getResult(0)
                                    : access->getOperand(0));
}

static LogicalResult refuseMixedUse(Operation *access) {
  return emitError(access->getLoc(),
                   "each branch of guidance and each example of a map has its "
                   "own state, so this one cannot be used outside them too");
}

Value suffuse::readState(graph::GraphBuilder &b, StateOp state) {
  return b.create<ReadOp>(state.getInitial().getType(), state);
}

static LogicalResult checkDeclaration(StateOp state, func::FuncOp entry) {
  if (state.getName() && state->getParentOp() != entry)
    return emitError(state.getLoc(), "a state that outlives the call must be "
                                     "declared directly in the entry function");
  if (state.getName() && (hasStages(entry) || grad::hasBackwardPorts(entry)))
    return emitError(state.getLoc(),
                     "no state outlives the call of a program with stages or "
                     "with a backward pass");
  for (Operation *access : state->getUsers()) {
    if (!findState(access))
      return access->emitOpError("can only read or write a state");
    if (getAccessedType(access) != state.getInitial().getType())
      return emitError(access->getLoc(), "a state keeps its shape and its type")
             << ", but this one is " << getAccessedType(access)
             << " here, and was " << state.getInitial().getType();
  }
  return success();
}

LogicalResult suffuse::checkState(func::FuncOp entry) {
  return failure(entry
                     .walk([&](StateOp state) {
                       return WalkResult(checkDeclaration(state, entry));
                     })
                     .wasInterrupted());
}

namespace {
/// What each state holds.
using Contents = DenseMap<StateOp, Value>;
} // namespace

/// Those that are declared outside `op`.
template <typename... Accesses>
static SmallVector<StateOp> findShared(Operation *op) {
  SetVector<StateOp> states;
  op->walk([&](Operation *inner) {
    if (isa<Accesses...>(inner) && !op->isAncestor(findState(inner)))
      states.insert(findState(inner));
  });
  return states.takeVector();
}

/// Moves the regions of `op` to one like it, which has further results.
static ResultRange addResults(Operation *op, ValueRange likes) {
  OpBuilder builder(op);
  Operation *wider =
      graph::GraphBuilder(builder, op->getLoc())
          .recreateAll(op, op->getOperands(),
                       llvm::to_vector(llvm::concat<Type>(op->getResultTypes(),
                                                          likes.getTypes())));
  for (auto [from, to] : llvm::zip(op->getRegions(), wider->getRegions()))
    to.takeBody(from);
  op->replaceAllUsesWith(wider->getResults().drop_back(likes.size()));
  op->erase();
  return wider->getResults().take_back(likes.size());
}

static void yieldToo(Block &block, ValueRange values) {
  Operation *end = block.getTerminator();
  end->insertOperands(end->getNumOperands(), values);
}

static SmallVector<Value> lookUp(const Contents &contents,
                                 ArrayRef<StateOp> states) {
  return llvm::map_to_vector(states,
                             [&](StateOp state) { return contents.at(state); });
}

static LogicalResult follow(Block &block, Contents &contents);

static LogicalResult followRegions(Operation *op, Contents &contents) {
  if (!findShared<ReadOp, WriteOp>(op).empty() &&
      !isa<graph::LoopOp, graph::IfOp>(op))
    return op->emitOpError("cannot use a state from outside");
  SmallVector<StateOp> written = findShared<WriteOp>(op);
  SmallVector<Value> before = lookUp(contents, written);
  auto loop = dyn_cast<graph::LoopOp>(op);
  if (loop)
    loop.getInitsMutable().append(before);
  for (Region &region : op->getRegions()) {
    Contents inside = contents;
    for (auto [state, value] : llvm::zip(written, before))
      if (loop)
        inside[state] = region.addArgument(value.getType(), state.getLoc());
    if (failed(follow(region.front(), inside)))
      return failure();
    yieldToo(region.front(), lookUp(inside, written));
  }
  if (!written.empty())
    for (auto [state, result] : llvm::zip(written, addResults(op, before)))
      contents[state] = result;
  return success();
}

/// Removes the reads, the writes and the declarations in `block`.
static LogicalResult follow(Block &block, Contents &contents) {
  SmallVector<StateOp> declared;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto state = dyn_cast<StateOp>(op)) {
      contents.try_emplace(declared.emplace_back(state), state.getInitial());
    } else if (StateOp state = findState(&op)) {
      Value &held = contents[state];
      if (getAccessedType(&op) != held.getType())
        return refuseMixedUse(&op);
      if (isa<ReadOp>(op))
        op.getResult(0).replaceAllUsesWith(held);
      else
        held = op.getOperand(0);
      op.erase();
    } else if (op.getNumRegions() > 0 && failed(followRegions(&op, contents))) {
      return failure();
    }
  }
  for (StateOp state : declared)
    state.erase();
  return success();
}

/// Whether nothing can read what `op` leaves in `state`.
static bool endsWith(StateOp state, Operation *op) {
  return !state.getName() && !op->getParentOfType<graph::LoopOp>() &&
         llvm::all_of(state->getUsers(),
                      [&](Operation *user) { return op->isAncestor(user); });
}

FailureOr<SmallVector<StateOp>> suffuse::passStateThrough(Operation *op,
                                                          int64_t count) {
  Block &body = op->getRegion(0).front();
  Contents contents;
  SmallVector<StateOp> passed;
  SmallVector<StateOp> written = findShared<WriteOp>(op);
  OpBuilder before(op);
  graph::GraphBuilder b(before, op->getLoc());
  for (StateOp state : findShared<ReadOp>(op))
    if (!llvm::is_contained(written, state))
      contents[state] = readState(b, state);
  for (StateOp state : written) {
    Operation *access = *llvm::find_if(state->getUsers(), [&](Operation *user) {
      return op->isAncestor(user);
    });
    RankedTensorType own = getAccessedType(access);
    Value initial = state.getInitial();
    if (initial.getType() == own && endsWith(state, op)) {
      contents[state] = initial;
      continue;
    }
    Dims stacked = prepend(count, own.getShape());
    OpBuilder builder(state);
    if (initial.getType() == own)
      state.getInitialMutable().set(
          graph::GraphBuilder(builder, state.getLoc())
              .broadcast(initial, stacked, dimRange(1, own.getRank() + 1)));
    else if (initial.getType() != own.clone(stacked))
      return refuseMixedUse(access);
    contents[state] = body.addArgument(own, state.getLoc());
    passed.push_back(state);
  }
  if (failed(follow(body, contents)))
    return failure();
  yieldToo(body, lookUp(contents, passed));
  return passed;
}

static bool isEverRead(StateOp state) {
  return llvm::any_of(state->getUsers(), llvm::IsaPred<ReadOp>);
}

static bool isAllZeros(Value value) {
  while (auto broadcast = value.getDefiningOp<graph::BroadcastOp>())
    value = broadcast.getInput();
  return matchPattern(value, m_Zero()) || matchPattern(value, m_PosZeroFloat());
}

LogicalResult suffuse::removeState(func::FuncOp entry) {
  Block &body = entry.front();
  OpBuilder builder(entry.getContext());
  graph::GraphBuilder b(builder, entry.getLoc());
  SmallVector<DictionaryAttr> marks;
  auto addArgument = [&](StringRef name, Type type) -> Value {
    marks.push_back(builder.getDictionaryAttr(builder.getNamedAttr(
        graph::stateAttrName, builder.getStringAttr(name))));
    std::ignore = entry.insertArgument(entry.getNumArguments(), type,
                                       marks.back(), b.loc);
    return body.getArguments().back();
  };

  SmallVector<Value> nexts;
  Value hasRun;
  for (StateOp state : llvm::to_vector(body.getOps<StateOp>())) {
    if (!state.getName() || !isEverRead(state))
      continue;
    b.loc = state.getLoc();
    builder.setInsertionPoint(state);
    Value initial = state.getInitial();
    if (!hasRun && !isAllZeros(initial)) {
      nexts.push_back(b.splat(builder.getBoolAttr(true), {}));
      hasRun = addArgument("has_run", nexts.back().getType());
    }
    Value kept = addArgument(*state.getName(), initial.getType());
    state.getInitialMutable().set(
        isAllZeros(initial)
            ? kept
            : b.create<arith::SelectOp>(b.spread(hasRun, shapeOf(kept)), kept,
                                        initial));
    builder.setInsertionPoint(body.getTerminator());
    nexts.push_back(readState(b, state));
  }
  for (auto [next, mark] : llvm::zip(nexts, marks))
    std::ignore =
        entry.insertResult(entry.getNumResults(), next.getType(), mark);
  yieldToo(body, nexts);
  Contents contents;
  return follow(body, contents);
}
