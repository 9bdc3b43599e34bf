//===- Options.cpp - The choices that are worth weighing ------------------===//

#include "lib/Infer/Options.h"

using namespace suffuse;
using dist::Layout;

/// Beyond one for each rank, in one dimension of a layout.
static constexpr int64_t maxIntervals = 4096;

/// A move that leaves more ranks idle is not worth a look.
static constexpr int64_t maxRanksPerIndex = 4;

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
  option.share = rule.getShare(choice);
  option.hasIdleRank = llvm::any_of(choice.factors, [](const Partition &split) {
    return llvm::any_of(split.shards,
                        [](const Shard &each) { return each.empty(); });
  });
  for (auto [index, tensor] : llvm::enumerate(rule.tensors)) {
    Layout layout = rule.getLayout(choice, tensor);
    Type type = mesh.getType(layout, elements[index]);
    bool isAligned = tensor.isResult ||
                     std::ranges::equal(layout.dims, layout.shape, dist::tiles);
    option.types.push_back(type);
    option.offers.push_back(
        isAligned
            ? type
            : mesh.getType(rule.getAligned(choice, tensor), elements[index]));
  }
  for (Type type : option.types)
    option.memoryCost += model.getMemoryCost(type);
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
      partition = splitEvenly(mesh, kept, factor.extent);
  }
  return choice;
}

Choice Family::makeEven(Choice choice) const {
  for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors))
    partition = splitEvenly(mesh, partition.axes, factor.extent);
  return choice;
}

/// Puts each of `axes`, and then all of them, on each factor in turn.
void Family::proposeMoves(Options &options, const Choice &choice,
                          const Axes &axes, bool mayReduce) {
  SmallVector<Axes> subsets;
  for (int64_t axis : axes)
    subsets.push_back({axis});
  if (axes.size() > 1)
    subsets.append({axes, Axes(axes.rbegin(), axes.rend())});
  for (const Axes &moved : subsets) {
    Choice rest = without(choice, moved);
    propose(options, rest);
    for (auto [index, factor] : llvm::enumerate(rule.factors)) {
      if (factor.extent == 1 ||
          (factor.kind != Factor::Parallel &&
           (factor.kind != Factor::Reduced || !mayReduce)))
        continue;
      Axes all = rest.factors[index].axes;
      llvm::append_range(all, moved);
      if (mesh.getSize(all) > maxRanksPerIndex * factor.extent)
        continue;
      Choice next = rest;
      next.factors[index] = splitEvenly(mesh, all, factor.extent);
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
  for (Choice way :
       rule.adopt(mesh, rule.getReplicated(), rule.tensors[tensor], layout)) {
    propose(options, way);
    propose(options, makeEven(way));
    if (Axes axes = rule.getAxes(way, Factor::Parallel); axes.size() > 1)
      for (int64_t axis : axes)
        propose(options, without(way, {axis}));
    way.rootAxes = layout.rootAxes;
    if (rule.addsTerms && layout.reduction == graph::Reduction::Sum)
      way.partialAxes = layout.partialAxes;
    propose(options, way);
  }
  return options;
}

const Options &Family::divert(size_t tensor, Type offer) {
  auto [entry, isNew] = diversions.try_emplace({tensor, offer});
  if (!isNew)
    return entry->second;
  const Layout &layout = mesh.resolve(offer);
  for (const Choice &way :
       rule.adopt(mesh, rule.getReplicated(), rule.tensors[tensor], layout)) {
    Axes awkward = layout.partialAxes;
    for (const Partition &partition : layout.dims)
      llvm::append_range(awkward, partition.axes);
    for (int64_t axis : rule.getAxes(way, Factor::Parallel))
      llvm::erase(awkward, axis);
    proposeMoves(entry->second, way, awkward, /*mayReduce=*/false);
  }
  return entry->second;
}

/// Whether the dimension is only a stretch of its factor, as in a concat.
bool Family::isSegment(ArrayRef<Binding> bindings, int64_t extent) const {
  if (bindings.size() != 1)
    return false;
  const Factor &factor = rule.factors[bindings[0].factor];
  return !factor.isContiguous && extent < factor.extent;
}

bool Family::mayGain(const Choice &choice, const RuleTensor &tensor,
                     const Layout &layout) const {
  for (auto [bindings, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    if (isSegment(bindings, extent) &&
        !choice.factors[bindings[0].factor].axes.empty())
      return true;
    for (const Binding &binding : bindings)
      for (int64_t axis : split.axes)
        if (rule.hasRoom(choice, binding.factor, axis))
          return true;
  }
  return false;
}

/// Gives such a stretch the cuts that the tensor has, or even ones if it has
/// other axes.
Choice Family::withSegment(Choice choice, const RuleTensor &tensor,
                           const Layout &layout) const {
  for (auto [bindings, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    if (!isSegment(bindings, extent))
      continue;
    const Factor &factor = rule.factors[bindings[0].factor];
    Partition &partition = choice.factors[bindings[0].factor];
    int64_t start = -bindings[0].window.offset;
    if (partition.axes.empty())
      continue;
    bool fits = split.axes == partition.axes && dist::tiles(split, extent);
    Partition own = fits ? split : splitEvenly(mesh, partition.axes, extent);
    for (auto [shard, part] : llvm::zip(partition.shards, own.shards)) {
      shard = intersect(shard, {{0, start}, {start + extent, factor.extent}});
      for (Interval interval : part)
        shard.append({start + interval.begin, start + interval.end});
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
  if (!mayGain(*option->choice, rule.tensors[tensor], layout))
    return options;
  for (const Choice &way :
       rule.adopt(mesh, *option->choice, rule.tensors[tensor], layout)) {
    propose(options, withSegment(way, rule.tensors[tensor], layout));
    propose(options, way);
  }
  return options;
}

const Options &Family::vary(const Option *option) {
  auto [entry, isNew] = variations.try_emplace(option);
  if (isNew)
    proposeMoves(entry->second, *option->choice, model.getUsableAxes(),
                 /*mayReduce=*/true);
  return entry->second;
}

const Option *Family::conform(const Option *option, const Option *pinned) {
  const Choice &fixed = *pinned->choice;
  Axes axes = rule.getAxes(fixed, Factor::Parallel);
  llvm::append_range(axes, fixed.rootAxes);
  Choice choice = without(*option->choice, axes);
  choice.rootAxes = fixed.rootAxes;
  for (auto [partition, wanted] : llvm::zip(choice.factors, fixed.factors))
    if (!wanted.axes.empty())
      partition = wanted;
  const Option *conforming = get(choice);
  return conforming ? conforming : pinned;
}

const Options &Family::getAllEven() {
  constexpr size_t maxChoices = 256;
  if (!allEven.empty())
    return allEven;
  std::vector<Choice> choices = {rule.getReplicated()};
  for (int64_t axis : model.getUsableAxes()) {
    for (const Choice &choice : std::vector(choices)) {
      for (auto [index, factor] : llvm::enumerate(rule.factors)) {
        const Axes &others = choice.factors[index].axes;
        for (size_t place = 0;
             place <= others.size() && choices.size() < maxChoices; ++place) {
          Axes axes = others;
          axes.insert(axes.begin() + place, axis);
          choices.emplace_back(choice).factors[index] =
              splitEvenly(mesh, axes, factor.extent);
        }
      }
    }
  }
  for (const Choice &choice : choices)
    propose(allEven, choice);
  return allEven;
}
