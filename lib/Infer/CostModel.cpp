//===- CostModel.cpp - What a plan costs ----------------------------------===//

#include "lib/Infer/CostModel.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Infer/Pooling.h"
#include "lib/Infer/Strict.h"

using namespace suffuse;
using dist::Layout;

static constexpr double workPerByte = 256, excessWorkPerByte = 16;
static constexpr double toleratedShares = 1.5;
static constexpr double tieLatency = 128;
static constexpr double tieMemory = 1.0 / 65536;
static constexpr double bytesOfMoments = 24;
/// Where the user splits rows, somewhat shorter halos are no reason to split
/// columns, whose halos are scattered in memory.
static constexpr double priceOfUnaskedHalo = 4;
/// A weight travels while the layer before it runs, which hides much of that.
static constexpr double priceOfPrefetch = 0.5;
/// What it must save for an axis to leave its dimension, so that a small
/// program keeps the plan that its large version would have.
static constexpr double costOfLeaving = 1024;
/// What a second collective must save, since real latency is more than a tie.
static constexpr double leastSaving = 4096;
/// Outweighs any real cost, and still leaves ties within a double's precision.
static constexpr double costOfRefusal = 1e13;

static int64_t getBytes(Type tensor) {
  return getElementBytes(cast<ShapedType>(tensor).getElementType());
}

CostModel::CostModel(const dist::MeshInfo &mesh, CostSettings settings,
                     ArrayRef<Node> nodes)
    : mesh(mesh), settings(settings) {
  for (const Node &node : nodes)
    if (node.isPinned())
      for (auto [dim, split] :
           llvm::enumerate(mesh.resolve(node.types[0]).dims))
        for (int64_t axis : split.axes)
          pinnedDims[axis].push_back(dim);
}

Axes CostModel::getUsableAxes() const {
  Axes axes;
  for (auto [axis, size] : llvm::enumerate(mesh.getSizes()))
    if (size > 1 && settings.stageAxis != axis &&
        (settings.isAuto || pinnedDims.contains(axis)))
      axes.push_back(axis);
  return axes;
}

/// The slowest of the axes sets the pace.
double CostModel::getTrafficCost(const Axes &axes, double bytes,
                                 double collectives) const {
  double ordinary = settings.workRate / workPerByte;
  double latency = 0, slowness = 0;
  for (int64_t axis : axes) {
    if (mesh.getSizes()[axis] == 1)
      continue;
    dist::Link link = mesh.getLink(axis).value_or(
        dist::Link{tieLatency / ordinary, ordinary});
    latency = std::max(latency, link.latency * ordinary);
    slowness = std::max(slowness, ordinary / link.bandwidth);
  }
  return collectives * latency + bytes * slowness;
}

double CostModel::getOwnCost(const Rule &rule, const Choice &choice,
                             ArrayRef<Type> types) const {
  double work = rule.work * rule.getShare(choice), rows = 1, cost = 0;
  for (auto [factor, partition] : llvm::zip(rule.factors, choice.factors))
    rows *= factor.kind == Factor::Parallel ? getLargest(partition) : 1;

  if (Axes axes = rule.getAxes(choice, Factor::Normalised); !axes.empty())
    cost +=
        getTrafficCost(axes, rows * bytesOfMoments * (mesh.getSize(axes) - 1));
  if (settings.isStrict && breaksStrictNorm(rule, choice))
    cost += costOfRefusal / 4;

  for (auto [index, factor] : llvm::enumerate(rule.factors)) {
    const Axes &ring = choice.factors[index].axes;
    if (factor.kind != Factor::Circulated || ring.empty())
      continue;
    double turns = dist::countRingTurns(mesh.getSize(ring), factor.extent);
    for (auto [tensor, type] : llvm::zip(rule.tensors, types)) {
      double part = countLargestPart(mesh.resolve(type));
      if (tensor.has(index))
        cost += getTrafficCost(
            ring, part * getBytes(type) * (mesh.getSize(ring) - 1), turns);
      else if (tensor.isResult)
        work += 2 * turns * part; // Each turn stores and loads its state.
    }
  }
  return cost + work / workPerByte;
}

double CostModel::getIdleCost(double work, double share, double ranks,
                              bool hasIdleRank) const {
  double tolerated = settings.isAuto && hasIdleRank ? 1 : toleratedShares;
  return work * std::max(0.0, share - tolerated / ranks) / excessWorkPerByte;
}

double CostModel::getMemoryCost(Type type) const {
  return std::max(settings.memoryPrice, tieMemory) * getBytes(type) *
         countLargestPart(mesh.resolve(type));
}

double CostModel::getPoolingCost(Type weight, double uses) const {
  if (settings.pooled == 0)
    return 0;
  const Layout &layout = mesh.resolve(weight);
  Axes axes = findReplicatedAxes(mesh, layout, settings.stageAxis);
  double elsewhere = 1 - 1.0 / mesh.getSize(axes);
  double bytes = elsewhere * getBytes(weight) * countLargestPart(layout);
  return settings.pooled *
         (uses * getTrafficCost(axes, priceOfPrefetch * bytes) -
          elsewhere * getMemoryCost(weight));
}

bool CostModel::isUnaskedHalo(const Layout &from, const Layout &to) const {
  for (auto [dim, before, after] : llvm::enumerate(from.dims, to.dims)) {
    if (before.axes != after.axes || dist::tiles(after, to.shape[dim]))
      continue;
    for (int64_t axis : after.axes)
      if (auto pinned = pinnedDims.find(axis);
          pinned != pinnedDims.end() &&
          !llvm::is_contained(pinned->second, dim))
        return true;
  }
  return false;
}

CostModel::Step CostModel::getStep(Type from, Type to) {
  if (auto known = steps.find({from, to}); known != steps.end())
    return known->second;
  const Layout &before = mesh.resolve(from), &after = mesh.resolve(to);
  // Copying a layout takes as long as all the rest, on a large mesh.
  std::pair<Sharding, Sharding> stacked;
  if (before.isPartial())
    stacked = dist::getTransfer(mesh, before, after);
  const Sharding &source = before.isPartial()
                               ? stacked.first
                               : static_cast<const Sharding &>(before);
  const Sharding &target = before.isPartial()
                               ? stacked.second
                               : static_cast<const Sharding &>(after);
  // Terms travel in f32 at least.
  double width = std::max<int64_t>(getBytes(from), before.isPartial() ? 4 : 1);
  if (isUnaskedHalo(before, after))
    width *= priceOfUnaskedHalo;
  bool staysLocal = isLocal(mesh, source, target);
  // Each segment is a copy of its own, and on a GPU a message.
  double cost = 1;
  for (auto [held, wanted] : llvm::zip(before.dims, after.dims))
    cost *= std::max<int64_t>({1, countSegments(held), countSegments(wanted)});
  if (!staysLocal)
    cost += getTrafficCost(
        dist::getTravelledAxes(mesh, source, target),
        width * *llvm::max_element(countElementsSent(mesh, source, target)));
  if (!staysLocal && !before.isPartial() && mustBeWritten(before, after))
    cost += costOfLeaving;
  return steps[{from, to}] = {cost, staysLocal && !before.isPartial()};
}

/// Where many ranks want the same sum, or the same elements of a root, each can
/// fetch a part and share it: an all-reduce is a reduce-scatter and an
/// all-gather, and a broadcast is a scatter and an all-gather.
Type CostModel::findStopover(Type from, Type to) {
  if (auto known = stopovers.find({from, to}); known != stopovers.end())
    return known->second;
  const Layout &before = mesh.resolve(from), &after = mesh.resolve(to);
  Axes axes = before.partialAxes;
  llvm::append_range(axes, before.rootAxes);
  llvm::erase_if(axes, [&](int64_t axis) {
    return llvm::is_contained(after.rootAxes, axis) ||
           dist::splitsOver(after, axis);
  });

  Type best;
  double least = getStep(from, to).cost - leastSaving;
  for (size_t dim = 0; dim < after.dims.size() && !axes.empty(); ++dim) {
    Layout parts = after;
    parts.dims[dim] = subdivide(mesh, after.dims[dim], axes);
    Type type = mesh.getType(parts, cast<ShapedType>(to).getElementType());
    if (double cost = getStep(from, type).cost + getStep(type, to).cost;
        cost < least) {
      least = cost;
      best = type;
    }
  }
  return stopovers[{from, to}] = best;
}

static bool areAlike(const Layout &a, const Layout &b) {
  return a.rootAxes == b.rootAxes && haveSameAxes(a.dims, b.dims);
}

/// Assumes that the layouts have the same axes.
Type CostModel::unite(ArrayRef<Type> types) const {
  if (types.size() == 1)
    return types.front();
  Layout all = mesh.resolve(types.front());
  for (Type type : types.drop_front())
    for (auto [united, own] : llvm::zip(all.dims, mesh.resolve(type).dims))
      for (auto [shard, more] : llvm::zip(united.shards, own.shards))
        shard = suffuse::unite(std::array{shard, more});
  return mesh.getType(all, cast<ShapedType>(types.front()).getElementType());
}

/// Layouts that differ only in their bounds, like the taps of a pool, are
/// fetched together if that is cheaper. Each rank then slices what it has.
SmallVector<Reshard> CostModel::planReshards(Type from, ArrayRef<Need> needs) {
  SmallVector<Reshard> plan;
  SmallVector<Type> held = {from};
  auto obtain = [&](Type to) {
    if (llvm::is_contained(held, to))
      return;
    auto *source = llvm::find_if(held, [&](Type known) {
      return known == from
                 ? getStep(from, to).isLocal
                 : isLocal(mesh, mesh.resolve(known), mesh.resolve(to));
    });
    Type last = source == held.end() ? from : *source;
    if (Type stopover =
            source == held.end() ? findStopover(from, to) : Type()) {
      if (!llvm::is_contained(held, stopover)) {
        plan.push_back({from, stopover});
        held.push_back(stopover);
      }
      last = stopover;
    }
    plan.push_back({last, to});
    held.push_back(to);
  };

  SmallVector<SmallVector<Type>> groups;
  for (const Need &need : needs) {
    if (need.type == from || getStep(from, need.type).isLocal)
      continue;
    auto *group = llvm::find_if(groups, [&](ArrayRef<Type> members) {
      return areAlike(mesh.resolve(members[0]), mesh.resolve(need.type));
    });
    (group == groups.end() ? groups.emplace_back() : *group)
        .push_back(need.type);
  }
  SmallVector<Type> fetched;
  for (ArrayRef<Type> group : groups) {
    Type united = unite(group);
    double apart = 0;
    for (Type member : group)
      apart += getStep(from, member).cost;
    llvm::append_range(fetched, getStep(from, united).cost <= apart
                                    ? ArrayRef(united)
                                    : group);
  }
  llvm::stable_sort(fetched, [&](Type a, Type b) {
    return countLargestPart(mesh.resolve(a)) >
           countLargestPart(mesh.resolve(b));
  });
  llvm::for_each(fetched, obtain);
  for (const Need &need : needs)
    obtain(need.type);
  return plan;
}

double CostModel::getReshardCost(Type from, ArrayRef<Need> needs) {
  const Layout &source = mesh.resolve(from);
  double cost = 0;
  for (const Need &need : needs) {
    const Layout &target = mesh.resolve(need.type);
    if (need.type != from && target.isPartial())
      return std::numeric_limits<double>::infinity();
    // A sum is owed in any case, and a constraint further on may settle it.
    if (settings.isStrict && !need.isWritten && mustBeWritten(source, target))
      cost += source.isPartial() ? costOfRefusal / 64 : costOfRefusal;
  }
  for (auto [before, after] : planReshards(from, needs))
    cost += getStep(before, after).cost;
  return cost;
}

CostModel::Quote CostModel::getQuote(Type from, Need need) {
  if (from == need.type)
    return {};
  auto [known, isNew] = quotes[need.isWritten].try_emplace({from, need.type});
  if (isNew)
    known->second = {
        getReshardCost(from, need),
        !mustBeWritten(mesh.resolve(from), mesh.resolve(need.type))};
  return known->second;
}
