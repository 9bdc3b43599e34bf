//===- Rule.cpp - From a choice to layouts, and back ----------------------===//

#include "lib/Infer/Rule.h"

using namespace suffuse;
using dist::Layout;
using graph::Window;

bool Choice::uses(int64_t axis) const {
  return llvm::is_contained(rootAxes, axis) ||
         llvm::any_of(factors, [&](const Partition &partition) {
           return llvm::is_contained(partition.axes, axis);
         });
}

Rule::Rule(TypeRange operandTypes, TypeRange resultTypes) {
  auto describe = [&](Type type, bool isResult) {
    auto tensor = cast<RankedTensorType>(type);
    work = std::max<double>(work, tensor.getNumElements());
    return RuleTensor{Dims(tensor.getShape()),
                      SmallVector<Binding>(tensor.getRank()), isResult};
  };
  for (Type type : operandTypes)
    operands.push_back(describe(type, false));
  for (Type type : resultTypes)
    results.push_back(describe(type, true));
}

Rule Rule::elementwise(TypeRange operandTypes, TypeRange resultTypes) {
  Rule rule(operandTypes, resultTypes);
  auto tensors = llvm::concat<RuleTensor>(rule.operands, rule.results);
  for (auto [dim, extent] : llvm::enumerate((*tensors.begin()).shape)) {
    rule.factors.push_back({extent});
    for (RuleTensor &tensor : tensors)
      tensor.dims[dim].factor = dim;
  }
  return rule;
}

Choice Rule::getReplicated() const {
  Choice choice;
  for (const Factor &factor : factors)
    choice.factors.push_back(Partition::whole(factor.extent));
  return choice;
}

/// Maps every interval, then drops the empty ones and joins those that meet.
static Partition mapIntervals(const Partition &partition,
                              function_ref<Interval(Interval)> map) {
  Partition mapped{partition.axes};
  for (const Shard &shard : partition.shards) {
    Shard &result = mapped.shards.emplace_back();
    for (Interval interval : llvm::map_range(shard, map)) {
      if (interval.size() <= 0)
        continue;
      if (!result.empty() && result.back().end >= interval.begin)
        result.back().end = interval.end;
      else
        result.push_back(interval);
    }
  }
  return mapped;
}

/// Moves the inner cuts of a tiling of [0, from) into [0, to).
static Partition mapCuts(const Partition &partition, int64_t from, int64_t to,
                         function_ref<int64_t(int64_t)> map) {
  auto move = [&](int64_t cut) -> int64_t {
    if (cut == 0 || cut == from)
      return cut == 0 ? 0 : to;
    return std::clamp<int64_t>(map(cut), 0, to);
  };
  return mapIntervals(partition, [&](Interval interval) {
    return Interval{move(interval.begin), move(interval.end)};
  });
}

/// How much of a window belongs to the shard before it. The overlap between
/// neighbours is shared evenly, so that a 3x3 convolution keeps its cuts.
static int64_t getLead(Window window) {
  int64_t stride = llvm::divideCeilSigned(window.numerator, window.denominator);
  return std::max<int64_t>(0, window.span - stride + 1) / 2;
}

void Rule::adopt(Choice &choice, const RuleTensor &tensor,
                 const Layout &layout) const {
  for (auto [binding, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    if (!binding.factor || split.axes.empty() ||
        !choice.factors[*binding.factor].axes.empty() ||
        llvm::any_of(split.axes, [&](int64_t a) { return choice.uses(a); }))
      continue;
    const Factor &factor = factors[*binding.factor];
    Window window = binding.window;
    Partition kept = mapCuts(split, extent, factor.extent, [&](int64_t cut) {
      return llvm::divideCeilSigned(
          (cut - getLead(window)) * window.denominator - window.offset,
          window.numerator);
    });
    bool hasSegments = llvm::any_of(
        kept.shards, [](const Shard &shard) { return shard.size() > 1; });
    if (!dist::tiles(split, extent) || (factor.isContiguous && hasSegments))
      kept.shards = chunk(factor.extent, split.shards.size());
    choice.factors[*binding.factor] = std::move(kept);
  }
}

/// Lays out `tensor`, with `project` for each dimension whose factor is split.
static Layout
layOut(const Choice &choice, const RuleTensor &tensor,
       function_ref<Partition(const Binding &, int64_t extent)> project) {
  Layout layout{Sharding::replicated(tensor.shape)};
  layout.rootAxes = choice.rootAxes;
  for (auto [dim, binding] : llvm::enumerate(tensor.dims))
    if (binding.factor && !choice.factors[*binding.factor].axes.empty())
      layout.dims[dim] = project(binding, tensor.shape[dim]);
  return layout;
}

Layout Rule::getLayout(const Choice &choice, const RuleTensor &tensor) const {
  Layout layout =
      layOut(choice, tensor, [&](const Binding &binding, int64_t extent) {
        Window window = binding.window;
        return mapIntervals(choice.factors[*binding.factor], [&](Interval own) {
          return Interval{
              std::max<int64_t>(0, window.getFirst(own.begin)),
              std::min(extent, window.getFirst(own.end - 1) + window.span)};
        });
      });
  if (!tensor.isResult)
    return layout;
  for (auto [factor, partition] : llvm::zip(factors, choice.factors))
    if (factor.kind == Factor::Reduced)
      llvm::append_range(layout.partialAxes, partition.axes);
  llvm::sort(layout.partialAxes);
  if (layout.isPartial())
    layout.reduction = reduction;
  return layout;
}

Layout Rule::getAligned(const Choice &choice, const RuleTensor &tensor) const {
  return layOut(choice, tensor, [&](const Binding &binding, int64_t extent) {
    return mapCuts(choice.factors[*binding.factor],
                   factors[*binding.factor].extent, extent, [&](int64_t cut) {
                     return binding.window.getFirst(cut) +
                            getLead(binding.window);
                   });
  });
}

int64_t Rule::countMergingRanks(const Choice &choice) const {
  int64_t ranks = 1;
  for (auto [factor, partition] : llvm::zip(factors, choice.factors))
    if (factor.kind == Factor::Normalised)
      ranks *= std::ssize(partition.shards);
  return ranks;
}

Choice suffuse::readChoice(const Rule &rule, Operation *op,
                           const dist::MeshInfo &mesh) {
  Choice choice = rule.getReplicated();
  choice.rootAxes = mesh.resolve(op->getResult(0).getType()).rootAxes;
  for (auto [tensor, type] : llvm::zip(rule.results, op->getResultTypes()))
    rule.adopt(choice, tensor, mesh.resolve(type));
  for (auto [tensor, type] : llvm::zip(rule.operands, op->getOperandTypes()))
    rule.adopt(choice, tensor, mesh.resolve(type));
  return choice;
}

LogicalResult suffuse::verifyRule(Operation *op, const dist::MeshInfo &mesh) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  std::optional<Rule> rule = getRule(op);
  Choice choice = rule ? readChoice(*rule, op, mesh) : Choice();

  for (auto [index, value] : llvm::enumerate(values)) {
    if (!isa<RankedTensorType>(value.getType()))
      continue;
    bool isOperand = index < op->getNumOperands();
    size_t number = isOperand ? index : index - op->getNumOperands();
    Layout expected{Sharding::replicated(shapeOf(value))};
    if (rule)
      expected = rule->getLayout(
          choice, (isOperand ? rule->operands : rule->results)[number]);
    Layout actual = mesh.resolve(value.getType());
    if (isOperand && actual.isPartial())
      return op->emitOpError("consumes a partial value; reduce it first");
    if (actual != expected)
      return op->emitOpError("breaks its rule: ")
             << (isOperand ? "operand " : "result ") << number
             << " should have layout "
             << mesh.getType(expected, elementOf(value)).getEncoding();
  }
  return success();
}
