//===- Rule.cpp - From a choice to layouts, and back ----------------------===//

#include "lib/Infer/Rule.h"

#include <ranges>

using namespace suffuse;
using dist::Layout;

Interval Binding::getReach(int64_t index) const {
  if (!table.empty())
    return table[index];
  return {window.getFirst(index), window.getFirst(index) + window.span};
}

/// How much of a window belongs to the shard before it. The overlap between
/// neighbours is shared evenly, so that a 3x3 convolution keeps its cuts.
static int64_t getLead(const graph::Window &window) {
  int64_t stride = llvm::divideCeilSigned(window.numerator, window.denominator);
  return std::max<int64_t>(0, window.span - stride + 1) / 2;
}

int64_t Binding::getCut(int64_t index) const {
  if (table.empty())
    return window.getFirst(index) + getLead(window);
  return std::midpoint(table[index].begin, table[index].end);
}

bool Binding::isIdentity() const {
  return window == graph::Window() && table.empty();
}

bool RuleTensor::has(int64_t factor) const {
  return llvm::any_of(dims | std::views::join, [&](const Binding &binding) {
    return binding.factor == factor;
  });
}

Rule::Rule(TypeRange operandTypes, TypeRange resultTypes) {
  auto describe = [&](Type type, bool isResult) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor)
      return;
    work = std::max<double>(work, tensor.getNumElements());
    tensors.push_back({tensor.getShape(),
                       std::vector<std::vector<Binding>>(tensor.getRank()),
                       isResult});
  };
  for (Type type : operandTypes)
    describe(type, false);
  for (Type type : resultTypes)
    describe(type, true);
}

Rule Rule::elementwise(TypeRange operandTypes, TypeRange resultTypes) {
  Rule rule(operandTypes, resultTypes);
  rule.bindAlike();
  return rule;
}

void Rule::bindAlike() {
  for (auto [dim, extent] : llvm::enumerate(tensors.front().shape)) {
    for (RuleTensor &tensor : tensors)
      tensor.dims[dim] = {{.factor = std::ssize(factors)}};
    factors.push_back({extent});
  }
}

Choice Rule::getReplicated() const {
  Choice choice;
  for (const Factor &factor : factors)
    choice.factors.push_back(Partition::whole(factor.extent));
  return choice;
}

double Rule::getShare(const Choice &choice) const {
  double share = 1;
  for (auto [factor, partition] : llvm::zip(factors, choice.factors))
    if (factor.kind != Factor::Circulated)
      share *= static_cast<double>(getLargest(partition)) / factor.extent;
  return share;
}

Axes Rule::getAxes(const Choice &choice, Factor::Kind kind) const {
  Axes axes;
  for (auto [factor, partition] : llvm::zip(factors, choice.factors))
    if (factor.kind == kind)
      llvm::append_range(axes, partition.axes);
  return axes;
}

/// An axis splits one factor, except that a ring can run among ranks that each
/// have their own part of another tensor.
bool Rule::hasRoom(const Choice &choice, int64_t factor, int64_t axis) const {
  auto mayShare = [&](int64_t other) {
    return (factors[factor].kind == Factor::Circulated ||
            factors[other].kind == Factor::Circulated) &&
           llvm::none_of(tensors, [&](const RuleTensor &tensor) {
             return tensor.has(factor) && tensor.has(other);
           });
  };
  for (auto [other, partition] : llvm::enumerate(choice.factors))
    if (llvm::is_contained(partition.axes, axis) && !mayShare(other))
      return false;
  return !llvm::is_contained(choice.rootAxes, axis) &&
         !llvm::is_contained(choice.partialAxes, axis);
}

//===----------------------------------------------------------------------===//
// From a choice to layouts
//===----------------------------------------------------------------------===//

/// Lays out `tensor`, with `project` for each binding whose factor is split.
static Layout
layOut(const Rule &rule, const Choice &choice, const RuleTensor &tensor,
       function_ref<Partition(const Binding &, int64_t extent)> project) {
  Layout layout{Sharding::replicated(tensor.shape), choice.partialAxes};
  layout.rootAxes = choice.rootAxes;
  for (auto [bindings, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    for (const Binding &binding : bindings) {
      if (choice.factors[binding.factor].axes.empty())
        continue;
      int64_t span = binding.period ? binding.period : extent;
      Partition part =
          binding.isIdentity() && span == rule.factors[binding.factor].extent
              ? choice.factors[binding.factor]
              : project(binding, span);
      if (binding.isMirrored)
        part = mirror(std::move(part), extent);
      if (binding.period)
        part = repeat(part, binding.period, extent);
      split = split.axes.empty() ? std::move(part) : refine(split, part);
    }
  }
  return layout;
}

Layout Rule::getLayout(const Choice &choice, const RuleTensor &tensor) const {
  Layout layout = layOut(
      *this, choice, tensor, [&](const Binding &binding, int64_t extent) {
        return mapIntervals(choice.factors[binding.factor], [&](Interval own) {
          return Interval{
              std::max<int64_t>(0, binding.getReach(own.begin).begin),
              std::min(extent, binding.getReach(own.end - 1).end)};
        });
      });
  if (!tensor.isResult)
    return layout;
  for (auto [index, factor] : llvm::enumerate(factors))
    if (factor.kind == Factor::Reduced && !tensor.has(index))
      llvm::append_range(layout.partialAxes, choice.factors[index].axes);
  llvm::erase_if(layout.partialAxes,
                 [&](int64_t axis) { return dist::splitsOver(layout, axis); });
  llvm::sort(layout.partialAxes);
  if (layout.isPartial())
    layout.reduction = reduction;
  return layout;
}

Layout Rule::getAligned(const Choice &choice, const RuleTensor &tensor) const {
  return layOut(
      *this, choice, tensor, [&](const Binding &binding, int64_t extent) {
        return mapCuts(choice.factors[binding.factor],
                       factors[binding.factor].extent, extent,
                       [&](int64_t cut) { return binding.getCut(cut); });
      });
}

double Rule::countIntervals(const Choice &choice) const {
  double most = 0;
  for (const RuleTensor &tensor : tensors) {
    for (auto [bindings, extent] : llvm::zip(tensor.dims, tensor.shape)) {
      double count = 0;
      for (const Binding &binding : bindings) {
        const Partition &partition = choice.factors[binding.factor];
        if (partition.axes.empty())
          continue;
        int64_t repeats = binding.period ? extent / binding.period : 1;
        for (const Shard &shard : partition.shards)
          count += static_cast<double>(repeats) * shard.size();
      }
      most = std::max(most, count);
    }
  }
  return most;
}

//===----------------------------------------------------------------------===//
// From layouts to a choice
//===----------------------------------------------------------------------===//

namespace {
/// What a split of one dimension means for each of its bindings' factors.
using Reading = SmallVector<Partition, 1>;

class Reader {
public:
  Reader(const Rule &rule, const Mesh &mesh, ArrayRef<Binding> bindings,
         int64_t extent)
      : rule(rule), mesh(mesh), bindings(bindings), extent(extent) {}

  SmallVector<Reading> read(const Partition &split) const {
    SmallVector<Reading> readings;
    if (bindings.size() > 1 && dist::tiles(split, extent)) {
      SmallVector<Axes> dealt(bindings.size());
      deal(split, split.axes, dealt, readings);
    }
    if (readings.empty())
      readings.push_back({readMajor(split)});
    return readings;
  }

private:
  int64_t getExtent(const Binding &binding) const {
    return rule.factors[binding.factor].extent;
  }

  /// Gives all axes to the major factor, and rounds the cuts to its indices.
  Partition readMajor(const Partition &split) const {
    const Binding &binding = bindings.front();
    int64_t count = getExtent(binding);
    if (!dist::tiles(split, extent))
      return splitEvenly(mesh, split.axes, count);
    auto findIndex = [&](int64_t cut) -> int64_t {
      if (const graph::Window &window = binding.window; binding.table.empty())
        return llvm::divideCeilSigned(
            (cut - getLead(window)) * window.denominator - window.offset,
            window.numerator);
      int64_t low = 0, high = count;
      while (low < high) {
        int64_t middle = std::midpoint(low, high);
        if (binding.getCut(middle) < cut)
          low = middle + 1;
        else
          high = middle;
      }
      return low;
    };
    return mapCuts(binding.isMirrored ? mirror(split, extent) : split, extent,
                   count, findIndex);
  }

  /// Tries every way to deal the `rest` of the axes among the factors.
  void deal(const Partition &split, ArrayRef<int64_t> rest,
            SmallVector<Axes> &dealt, SmallVector<Reading> &readings) const {
    if (rest.empty()) {
      if (std::optional<Reading> reading = readExactly(split, dealt))
        readings.push_back(std::move(*reading));
      return;
    }
    for (Axes &axes : dealt) {
      axes.push_back(rest.front());
      deal(split, rest.drop_front(), dealt, readings);
      axes.pop_back();
    }
  }

  /// Each factor gets the blocks that a position along its axes touches. If
  /// those never overlap, their product is the split.
  std::optional<Reading> readExactly(const Partition &split,
                                     ArrayRef<Axes> dealt) const {
    Reading reading;
    for (auto [binding, axes] : llvm::zip(bindings, dealt)) {
      Partition own = coarsen(mesh, split, axes);
      int64_t block = binding.window.span;
      own = mapIntervals(binding.period ? fold(own, binding.period) : own,
                         [&](Interval touched) {
                           return Interval{touched.begin / block,
                                           (touched.end + block - 1) / block};
                         });
      if (!dist::tiles(own, getExtent(binding)))
        return std::nullopt;
      reading.push_back(std::move(own));
    }
    return reading;
  }

  const Rule &rule;
  const Mesh &mesh;
  ArrayRef<Binding> bindings;
  int64_t extent;
};
} // namespace

SmallVector<Choice> Rule::adopt(const Mesh &mesh, const Choice &choice,
                                const RuleTensor &tensor,
                                const Layout &layout) const {
  auto take = [&](Choice &way, int64_t index, const Partition &offered) {
    const Factor &factor = factors[index];
    Axes axes = offered.axes;
    llvm::erase_if(axes, [&](int64_t a) { return !hasRoom(way, index, a); });
    if (axes.empty() || !way.factors[index].axes.empty())
      return;
    way.factors[index] = coarsen(mesh, offered, axes);
    if (factor.isContiguous && countSegments(way.factors[index]) > 1)
      way.factors[index] = splitEvenly(mesh, axes, factor.extent);
  };

  SmallVector<Choice> ways = {choice};
  for (auto [bindings, split, extent] :
       llvm::zip(tensor.dims, layout.dims, tensor.shape)) {
    if (bindings.empty() || split.axes.empty())
      continue;
    SmallVector<Choice> next;
    for (const Reading &reading :
         Reader(*this, mesh, bindings, extent).read(split)) {
      for (Choice way : ways) {
        for (auto [binding, partition] : llvm::zip(bindings, reading))
          take(way, binding.factor, partition);
        next.push_back(std::move(way));
      }
    }
    ways = std::move(next);
  }
  return ways;
}
