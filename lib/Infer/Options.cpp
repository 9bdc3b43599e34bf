//===- Options.cpp - The choices that are worth weighing ------------------===//

#include "lib/Infer/Options.h"

using namespace suffuse;
using dist::Layout;

/// Beyond one for each rank, in one dimension of a layout.
static constexpr int64_t maxIntervals = 4096;

Family::Family(const Node &node, CostModel &model)
    : rule(node.rule), model(model), mesh(model.mesh) {
  for (size_t tensor = 0; tensor < rule.tensors.size(); ++tensor)
    elements.push_back(elementOf(node.getValue(tensor)));
}

const Option *Family::get(const Choice &choice) {
  if (auto found = known.find(choice); found != known.end())
    return &found->second;
  if (rule.countIntervals(choice) > maxIntervals + mesh.getRankCount())
    return nullptr;
  auto &[stored, option] = *known.try_emplace(choice).first;
  option.choice = &stored;
  for (auto [index, tensor] : llvm::enumerate(rule.tensors)) {
    Layout layout = rule.getLayout(choice, tensor);
    Type type = mesh.getType(layout, elements[index]);
    Layout aligned = tensor.isResult ? layout : rule.getAligned(choice, tensor);
    option.types.push_back(type);
    option.offers.push_back(
        aligned == layout ? type : mesh.getType(aligned, elements[index]));
    option.memoryCost += model.getMemoryCost(type);
  }
  option.cost = model.getOwnCost(rule, choice, option.types);
  return &option;
}

void Family::propose(Options &options, const Choice &choice) {
  if (const Option *option = get(choice);
      option && !llvm::is_contained(options, option))
    options.push_back(option);
}

Choice Family::without(Choice choice, const Axes &axes) const {
  auto isDropped = [&](int64_t a) { return llvm::is_contained(axes, a); };
  llvm::erase_if(choice.rootAxes, isDropped);
  llvm::erase_if(choice.partialAxes, isDropped);
  for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors)) {
    Axes kept = partition.axes;
    llvm::erase_if(kept, isDropped);
    partition = coarsen(mesh, partition, kept);
    if (factor.isContiguous && countSegments(partition) > 1)
      partition = level(mesh, kept, factor.extent);
  }
  return choice;
}

Choice Family::levelled(Choice choice) const {
  for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors))
    partition = level(mesh, partition.axes, factor.extent);
  return choice;
}

/// Puts each of `axes`, and then all of them, on each factor in turn.
void Family::proposeMoves(Options &options, const Choice &choice,
                          const Axes &axes) {
  SmallVector<Axes> subsets;
  for (int64_t axis : axes)
    subsets.push_back({axis});
  if (axes.size() > 1)
    subsets.push_back(axes);
  for (const Axes &moved : subsets) {
    Choice rest = without(choice, moved);
    propose(options, rest);
    for (auto [index, factor] : llvm::enumerate(rule.factors)) {
      if (factor.extent == 1 || factor.kind == Factor::Circulated)
        continue;
      Choice next = rest;
      Axes all = rest.factors[index].axes;
      llvm::append_range(all, moved);
      next.factors[index] = level(mesh, all, factor.extent);
      propose(options, next);
    }
  }
}

const Options &Family::follow(size_t tensor, Type offer) {
  auto [entry, isNew] = followers.try_emplace({tensor, offer});
  Options &options = entry->second;
  if (!isNew)
    return options;

  const Layout &layout = mesh.resolve(offer);
  Axes offered = layout.partialAxes;
  for (const Partition &partition : layout.dims)
    llvm::append_range(offered, partition.axes);

  for (Choice way :
       rule.adopt(mesh, rule.getReplicated(), rule.tensors[tensor], layout)) {
    propose(options, way);
    propose(options, levelled(way));
    // An axis that needs traffic here may be better off on another factor.
    Axes awkward = offered, parallel = rule.getAxes(way, Factor::Parallel);
    llvm::erase_if(awkward,
                   [&](int64_t a) { return llvm::is_contained(parallel, a); });
    proposeMoves(options, way, awkward);
    if (parallel.size() > 1)
      for (int64_t axis : parallel)
        propose(options, without(way, {axis}));

    way.rootAxes = layout.rootAxes;
    if (rule.addsTerms && layout.reduction == graph::Reduction::Sum)
      way.partialAxes = layout.partialAxes;
    propose(options, way);
  }
  return options;
}

/// Where `tensor` is only a stretch of a factor, as in a concat, gives that
/// stretch the cuts that the tensor has, or level ones if it has other axes.
Choice Family::withSegment(Choice choice, const RuleTensor &tensor,
                           const Layout &layout) const {
  for (auto [bindings, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    if (bindings.size() != 1)
      continue;
    const Factor &factor = rule.factors[bindings[0].factor];
    Partition &partition = choice.factors[bindings[0].factor];
    int64_t start = -bindings[0].window.offset;
    if (factor.isContiguous || extent >= factor.extent ||
        partition.axes.empty())
      continue;
    bool fits = split.axes == partition.axes && dist::tiles(split, extent);
    Partition own = fits ? split : level(mesh, partition.axes, extent);
    for (auto [shard, part] : llvm::zip(partition.shards, own.shards)) {
      shard = intersect(shard, {{0, start}, {start + extent, factor.extent}});
      for (Interval interval : part)
        shard.push_back({start + interval.begin, start + interval.end});
      shard = unite({&shard, 1});
    }
  }
  return choice;
}

const Options &Family::complete(const Option *option, size_t tensor,
                                Type offer) {
  auto [entry, isNew] = completions.try_emplace({option, tensor, offer});
  Options &options = entry->second;
  if (!isNew)
    return options;
  const Layout &layout = mesh.resolve(offer);
  for (const Choice &way :
       rule.adopt(mesh, *option->choice, rule.tensors[tensor], layout)) {
    propose(options, withSegment(way, rule.tensors[tensor], layout));
    propose(options, way);
  }
  return options;
}

/// Whether the factor's shards are about even, and larger than their halos.
bool Family::isAtEase(const Option &option, size_t factor) const {
  constexpr double slack = 1.25;
  const Partition &partition = option.choice->factors[factor];
  auto isThin = [&](auto types) {
    return countLargestPart(mesh.resolve(std::get<0>(types))) <=
           2 * countLargestPart(mesh.resolve(std::get<1>(types)));
  };
  return rule.factors[factor].kind == Factor::Parallel &&
         getLargest(partition) * std::ssize(partition.shards) <=
             slack * rule.factors[factor].extent &&
         llvm::all_of(llvm::zip(option.types, option.offers), isThin);
}

/// A split that the user chose, and that works well, is left where it is, even
/// if another dimension would have somewhat shorter halos.
const Options &Family::vary(const Option *option, Axes axes) {
  auto [entry, isNew] = variations.try_emplace(option);
  if (!isNew)
    return entry->second;
  if (!model.settings.isAuto && model.settings.memoryPrice == 0)
    for (auto [factor, partition] : llvm::enumerate(option->choice->factors))
      if (!partition.axes.empty() && isAtEase(*option, factor))
        for (int64_t axis : partition.axes)
          llvm::erase(axes, axis);
  proposeMoves(entry->second, *option->choice, axes);
  return entry->second;
}
