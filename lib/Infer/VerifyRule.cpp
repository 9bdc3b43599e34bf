//===- VerifyRule.cpp - Holds the layouts of an op to its rule ------------===//

#include "lib/Infer/Rule.h"

using namespace suffuse;
using dist::Layout;

static SmallVector<Value> getTensors(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  return values;
}

/// The choices that agree with the result of `op`, and then with its operands.
static SmallVector<Choice> guessChoices(const Rule &rule, Operation *op,
                                        const dist::MeshInfo &mesh) {
  const Layout &result = mesh.resolve(getTensors(op).back().getType());
  Choice start = rule.getReplicated();
  start.rootAxes = result.rootAxes;
  if (rule.addsTerms && result.reduction == graph::Reduction::Sum)
    start.partialAxes = result.partialAxes;
  SmallVector<Choice> choices =
      rule.adopt(mesh, start, rule.tensors.back(), result);
  for (Choice &choice : choices)
    for (auto [tensor, type] : llvm::zip(rule.tensors, op->getOperandTypes()))
      if (Choice fuller =
              rule.adopt(mesh, choice, tensor, mesh.resolve(type)).front();
          rule.getLayout(fuller, rule.tensors.back()).dims ==
          rule.getLayout(choice, rule.tensors.back()).dims)
        choice = std::move(fuller);
  return choices;
}

/// `layout`, at the position that the stage of `op` has.
static Layout placeWith(Operation *op, Layout layout,
                        const dist::MeshInfo &mesh) {
  Type last = getTensors(op).back().getType();
  if (isa<RankedTensorType>(last)) {
    layout.rootAxes = mesh.resolve(last).rootAxes;
    layout.rootPosition = mesh.resolve(last).rootPosition;
  }
  return layout;
}

/// The first tensor of `op` that does not have the layout of `choice`.
static std::optional<size_t> findBreach(const Rule &rule, const Choice &choice,
                                        Operation *op,
                                        const dist::MeshInfo &mesh) {
  for (auto [index, value] : llvm::enumerate(getTensors(op)))
    if (mesh.resolve(value.getType()) !=
        placeWith(op, rule.getLayout(choice, rule.tensors[index]), mesh))
      return index;
  return std::nullopt;
}

/// Buckets of gradients reshape terms that are otherwise whole.
static bool cutsTermsIntoBlocks(Operation *op, const dist::MeshInfo &mesh) {
  if (!isa<graph::ReshapeOp>(op))
    return false;
  const Layout &from = mesh.resolve(op->getOperand(0).getType());
  const Layout &to = mesh.resolve(op->getResult(0).getType());
  return from.isPartial() && from.hasWholeTerms() && to.hasWholeTerms() &&
         from.partialAxes == to.partialAxes && from.reduction == to.reduction;
}

bool suffuse::mustMergeMoments(graph::NormOp op, const dist::MeshInfo &mesh) {
  Rule rule = *getRule(op);
  const dist::Layout &layout = mesh.resolve(op.getType());
  for (auto [bindings, split] : llvm::zip(rule.tensors[0].dims, layout.dims))
    if (split.shards.size() > 1 && !bindings.empty() &&
        rule.factors[bindings[0].factor].kind == Factor::Normalised)
      return true;
  return false;
}

LogicalResult suffuse::verifyRule(Operation *op, const dist::MeshInfo &mesh) {
  SmallVector<Value> values = getTensors(op);
  auto refuse = [&](size_t index, const Layout &expected) -> LogicalResult {
    bool isOperand = index < op->getNumOperands();
    if (isOperand && mesh.resolve(values[index].getType()).isPartial())
      return op->emitOpError("consumes a partial value; reduce it first");
    return op->emitOpError("breaks its rule: ")
           << (isOperand ? "operand " : "result ")
           << (isOperand ? index : index - op->getNumOperands())
           << " should have layout "
           << mesh.getType(expected, elementOf(values[index])).getEncoding();
  };

  std::optional<Rule> rule = getRule(op);
  if (!rule) {
    for (auto [index, value] : llvm::enumerate(values))
      if (isa<RankedTensorType>(value.getType()))
        if (Layout whole =
                placeWith(op, {Sharding::replicated(shapeOf(value))}, mesh);
            mesh.resolve(value.getType()) != whole)
          return refuse(index, whole);
    return success();
  }

  // Elementwise work is as right on halos as on the shards themselves.
  auto getEncoding = [](Value value) { return typeOf(value).getEncoding(); };
  if (graph::isElementwise(op) &&
      !mesh.resolve(values.back().getType()).isPartial() &&
      llvm::all_equal(llvm::map_range(values, getEncoding)))
    return success();
  if (cutsTermsIntoBlocks(op, mesh))
    return success();
  SmallVector<Choice> guesses = guessChoices(*rule, op, mesh);
  for (const Choice &choice : guesses)
    if (!findBreach(*rule, choice, op, mesh))
      return success();
  size_t index = *findBreach(*rule, guesses[0], op, mesh);
  return refuse(index, rule->getLayout(guesses[0], rule->tensors[index]));
}
