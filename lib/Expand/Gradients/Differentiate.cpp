//===- Differentiate.cpp - Writes the reverse pass of each grad.vjp -------===//
//
//  1. Find the ops between its inputs and its outputs.
//  2. From the last to the first, sum the terms of each result's cotangent, and
//     let the op's rule pass that on. Narrow terms are summed in f32.
//
// The forward ops keep their results' bits. What is saved and what is computed
// again is left to `grad-split-passes`, which knows the layouts.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Dist.h"
#include "lib/Expand/Expand.h"
#include "lib/Expand/Gradients/Pullback.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace suffuse;
using graph::GraphBuilder;

static bool holdsFloats(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor && isa<FloatType>(tensor.getElementType());
}

/// The values to which `op` may pass a gradient.
static SmallVector<Value> getDifferentiable(Operation *op) {
  if (isa<grad::DetachOp>(op))
    return {};
  if (auto custom = dyn_cast<grad::CustomOp>(op))
    return custom.getInputs();
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return llvm::filter_to_vector(used, holdsFloats);
}

namespace {
/// A gradient, and the outputs of the `grad.vjp` that it comes from.
struct Term {
  Value gradient;
  llvm::SmallBitVector outputs;
  /// If it is only the gradient of this slice of the value.
  graph::SliceOp slice;
};

class ReversePass {
public:
  ReversePass(grad::VjpOp vjp, Residuals &residuals)
      : vjp(vjp), residuals(residuals), builder(vjp), b(builder, vjp.getLoc()) {
  }

  LogicalResult run() {
    SmallVector<Operation *> path = findPath();
    for (auto [index, output, cotangent] :
         llvm::enumerate(vjp.getOutputs(), vjp.getCotangents())) {
      outputs = llvm::SmallBitVector(vjp.getOutputs().size()).set(index);
      add(output, cotangent);
    }
    for (Operation *op : llvm::reverse(path))
      if (failed(pullBack(op)))
        return failure();
    b.loc = vjp.getLoc();
    for (auto [input, gradient] :
         llvm::zip(vjp.getInputs(), vjp.getGradients()))
      gradient.replaceAllUsesWith(getExactCotangent(input));
    vjp.erase();
    return success();
  }

private:
  /// The ops between the inputs and the outputs, in the program's order.
  SmallVector<Operation *> findPath() {
    SetVector<Operation *> sources;
    auto visit = [&](ValueRange values) {
      for (Value value : values)
        if (Operation *op = value.getDefiningOp())
          sources.insert(op);
    };
    visit(vjp.getOutputs());
    for (size_t done = 0; done < sources.size();)
      visit(getDifferentiable(sources[done++]));

    SmallVector<Operation *> path = sources.takeVector();
    DominanceInfo dominance;
    llvm::sort(path, [&](Operation *first, Operation *second) {
      return dominance.properlyDominates(first, second);
    });
    wanted.insert_range(vjp.getInputs());
    llvm::erase_if(path, [&](Operation *op) {
      if (llvm::none_of(getDifferentiable(op),
                        [&](Value value) { return wanted.contains(value); }))
        return true;
      wanted.insert_range(op->getResults());
      return false;
    });
    return path;
  }

  void add(Value value, Value gradient, graph::SliceOp slice = nullptr) {
    if (wanted.contains(value))
      terms[value].push_back({gradient, outputs, slice});
  }

  Value dropUnlessPresent(Value gradient, const llvm::SmallBitVector &among) {
    Value isUsed;
    for (int index : among.set_bits()) {
      Value own = b.take(vjp.getPresent(), 0, index);
      isUsed = isUsed ? b.create<arith::OrIOp>(isUsed, own) : own;
    }
    Value kept = b.spread(isUsed, shapeOf(gradient));
    return b.create<arith::SelectOp>(kept, gradient, b.constant(0, gradient));
  }

  /// The sum of the terms of `value`, or null. Adds their outputs to `outputs`.
  Value getCotangent(Value value) {
    SmallVector<Term, 1> &all = terms[value];
    if (all.empty())
      return {};
    llvm::SmallBitVector sources = all.front().outputs;
    for (const Term &term : all)
      sources |= term.outputs;
    SmallVector<Value> parts;
    SmallVector<std::pair<graph::SliceOp, Value>> slices;
    for (auto [gradient, own, slice] : all) {
      if (vjp.getPresent() && own != sources)
        gradient = dropUnlessPresent(gradient, own);
      if (slice)
        slices.push_back({slice, b.cast(gradient, elementOf(value))});
      else
        parts.push_back(gradient);
    }
    parts.append(joinSliceGradients(b, slices));

    Type element = elementOf(value);
    Type wide = isNarrowFloat(element) ? builder.getF32Type() : element;
    Value sum = parts.front();
    for (Value part : llvm::drop_begin(parts)) {
      sum = b.cast(sum, wide);
      sum = b.add(sum, b.cast(part, wide));
    }
    if (getElementBytes(elementOf(sum)) >= getElementBytes(element))
      sum = b.cast(sum, element);
    all = {{sum, sources}};
    outputs |= sources;
    return sum;
  }

  Value getExactCotangent(Value value) {
    Value sum = getCotangent(value);
    return sum ? b.cast(sum, elementOf(value))
               : b.zeros(elementOf(value), shapeOf(value));
  }

  void pullBackCustom(grad::CustomOp op) {
    Block &body = op.getBody().front();
    IRMapping copies;
    for (auto [argument, result] :
         llvm::zip(body.getArguments(), op.getResults()))
      copies.map(argument, getExactCotangent(result));
    for (Operation &inner : body.without_terminator())
      builder.clone(inner, copies);
    for (auto [input, gradient] :
         llvm::zip(op.getInputs(), body.back().getOperands()))
      add(input, copies.lookupOrDefault(gradient));
  }

  LogicalResult pullBack(Operation *op) {
    if (llvm::none_of(op->getResults(),
                      [&](Value result) { return terms.contains(result); }))
      return success();
    b.loc = op->getLoc();
    outputs.reset();
    if (auto custom = dyn_cast<grad::CustomOp>(op)) {
      pullBackCustom(custom);
      return success();
    }
    // Summing its terms here would change the order of the input's sum.
    if (auto checkpoint = dyn_cast<grad::CheckpointOp>(op)) {
      SmallVector<Term, 1> own = terms[checkpoint];
      terms[checkpoint.getInput()].append(own);
      return success();
    }
    Value cotangent = getCotangent(op->getResult(0));
    if (auto slice = dyn_cast<graph::SliceOp>(op)) {
      add(slice.getInput(), cotangent, slice);
      return success();
    }
    auto isWanted = [&](Value value) { return wanted.contains(value); };
    auto addTerm = [&](Value value, Value gradient) { add(value, gradient); };
    Pullback back{b, residuals, cotangent, isWanted, addTerm};
    if (pullBackElementwise(op, back) || pullBackView(op, back) ||
        pullBackReduction(op, back) || pullBackProduct(op, back))
      return success();
    return refuse(op);
  }

  LogicalResult refuse(Operation *op) {
    InFlightDiagnostic error = emitError(op->getLoc());
    if (isa<grad::VjpOp>(op))
      error << "a second derivative is not supported";
    else if (isa<dist::StageOp>(op))
      error << "no gradient passes between the stages of a pipeline";
    else if (op->getNumRegions() > 0)
      error << "no gradient passes through a sampling loop, guidance or a map";
    else
      error << "this '" << op->getName() << "' has no derivative";
    error.attachNote(vjp.getLoc()) << "the gradient is asked for here";
    return error;
  }

  grad::VjpOp vjp;
  Residuals &residuals;
  OpBuilder builder;
  GraphBuilder b;
  /// The values that depend on an input.
  DenseSet<Value> wanted;
  DenseMap<Value, SmallVector<Term, 1>> terms;
  /// Those of the terms that are being added.
  llvm::SmallBitVector outputs;
};
} // namespace

void Residuals::rewriteForwardOps() {
  for (auto [op, state] : attentions) {
    op.replaceAllUsesWith(state.result);
    op.erase();
  }
  for (auto [op, known] : moments)
    op.getMomentsMutable().assign(known);
}

/// Checkpoints stay where a backward pass may heed them.
static void dropMarks(func::FuncOp entry) {
  bool hasBackward = grad::hasBackwardPorts(entry);
  entry.walk([&](Operation *op) {
    if (isa<grad::CustomOp, grad::DetachOp>(op) ||
        (isa<grad::CheckpointOp>(op) &&
         !(hasBackward && op->getParentOp() == entry))) {
      op->replaceAllUsesWith(op->getOperands().take_front(op->getNumResults()));
      op->erase();
    }
  });
}

LogicalResult suffuse::expandGradients(func::FuncOp entry) {
  graph::replaceEach<grad::ConvTransposeOp>(
      entry, [](GraphBuilder &b, grad::ConvTransposeOp op) {
        return buildConvTranspose(
            b, op.getInput(), op.getFilter(), op.getBias(),
            {Dims(op.getStrides()), Dims(op.getDilations()),
             Dims(op.getPadLow())},
            shapeOf(op));
      });

  // A custom derivative is copied, so it must be complete by then. Otherwise
  // the last goes first, and so meets any that it would differentiate again.
  SmallVector<grad::VjpOp> vjps;
  entry.walk([&](grad::VjpOp op) { vjps.push_back(op); });
  std::ranges::reverse(vjps);
  std::ranges::stable_partition(vjps, [](grad::VjpOp op) {
    return op->getParentOfType<grad::CustomOp>() != nullptr;
  });
  Residuals residuals;
  for (grad::VjpOp vjp : vjps)
    if (failed(ReversePass(vjp, residuals).run()))
      return failure();
  residuals.rewriteForwardOps();
  dropMarks(entry);
  return success();
}
