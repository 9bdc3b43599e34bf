//===- Moves.cpp - One rank's share in collectives ------------------------===//
//
// Ranks only exchange elements. The terms of a partial value travel stacked,
// and each receiver combines them. Several tensors travel as one, with the
// dimensions that stay whole flattened. If they are then equal in size they are
// stacked, so that each stays dense, and otherwise joined at the end.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/Moves.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Infer/Partitions.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;
using graph::GraphBuilder;

namespace {
/// One tensor of a move, with its terms stacked if it is partial.
struct PackedTensor {
  PackedTensor(Value from, ArrayRef<int64_t> moved, const dist::MeshInfo &mesh)
      : shape(shapeOf(from)), moved(moved) {
    if (const dist::Layout &layout = mesh.resolve(from.getType());
        layout.isPartial())
      shape.insert(shape.begin(), mesh.getSize(layout.partialAxes));
    whole = otherDims(std::ssize(shape), moved);
  }

  Dims getOrder() const {
    return llvm::to_vector(llvm::concat<const int64_t>(moved, whole));
  }
  int64_t getWidth() const { return product(pick<int64_t>(shape, whole)); }

  Value pack(GraphBuilder &b, Value part) const {
    Dims packed = pick(shapeOf(part), moved);
    packed.push_back(getWidth());
    return b.reshape(b.transpose(part, getOrder()), packed);
  }

  Value unpack(GraphBuilder &b, Value packed, int64_t offset) const {
    Dims extents(shapeOf(packed)), start(extents.size());
    extents.back() = getWidth();
    start.back() = offset;
    Value own = b.slice(packed, start, extents);
    extents.pop_back();
    extents.append(pick<int64_t>(shape, whole));
    return b.transpose(b.reshape(own, extents),
                       invertPermutationVector(getOrder()));
  }

  Dims shape, moved, whole;
};
} // namespace

static SmallVector<PackedTensor, 2>
getPackedTensors(Operation *move, ArrayRef<Dims> movedDims,
                 const dist::MeshInfo &mesh) {
  SmallVector<PackedTensor, 2> packed;
  for (auto [from, moved] : llvm::zip(move->getOperands(), movedDims))
    packed.emplace_back(from, moved, mesh);
  return packed;
}

static bool areStacked(ArrayRef<PackedTensor> tensors) {
  return llvm::all_equal(llvm::map_range(
      tensors, [](const PackedTensor &each) { return each.getWidth(); }));
}

Route suffuse::getMoveRoute(Operation *move, const dist::MeshInfo &mesh) {
  Type source = move->getOperand(0).getType();
  Type target = move->getResult(0).getType();
  auto [from, to] =
      dist::getTransfer(mesh, mesh.resolve(source), mesh.resolve(target));
  SmallVector<Dims, 0> movedDims;
  if (move->getNumOperands() > 1) {
    for (auto [given, made] :
         llvm::zip(move->getOperandTypes(), move->getResultTypes()))
      movedDims.push_back(dist::Packing(mesh, given, made).dims);
    dist::Packing packing(mesh, source, target);
    SmallVector<PackedTensor, 2> tensors =
        getPackedTensors(move, movedDims, mesh);
    int64_t count = std::ssize(tensors), width = 0;
    for (const PackedTensor &packed : tensors)
      width += packed.getWidth();
    from = packing.from;
    to = packing.to;
    for (Sharding *sharding : {&from, &to}) {
      sharding->shape.push_back(areStacked(tensors) ? width / count : width);
      sharding->dims.push_back(Partition::whole(sharding->shape.back()));
      if (!areStacked(tensors))
        continue;
      sharding->shape.insert(sharding->shape.begin(), count);
      sharding->dims.insert(sharding->dims.begin(), Partition::whole(count));
    }
  }
  auto reason = move->getAttrOfType<StringAttr>("reason");
  Type element = elementOf(move->getResult(0));
  return {dist::classify(mesh, mesh.resolve(source), mesh.resolve(target)),
          reason ? reason.getValue() : "", mesh.getType({from}, element),
          mesh.getType({to}, element), movedDims};
}

/// Where the one box `inner` lies in the rank's part of `outer`, if it does.
static std::optional<Dims> findBox(RankView &view, const Sharding &outer,
                                   const Sharding &inner) {
  Dims start;
  for (int64_t dim = 0; dim < std::ssize(outer.dims); ++dim) {
    const Shard &held = outer.getShard(view.mesh, view.rank, dim);
    const Shard &box = inner.getShard(view.mesh, view.rank, dim);
    Shard span = {{box.front().begin, box.back().end}};
    if (countShared(held, box) != sizeOf(box) ||
        countShared(held, span) != sizeOf(box))
      return std::nullopt;
    start.push_back(countShared(held, {{0, box.front().begin}}));
  }
  return start;
}

bool suffuse::dependsOnPosition(const Route &route,
                                const dist::MeshInfo &mesh) {
  if (route.kind != dist::ExchangeKind::LocalSlice)
    return route.kind == dist::ExchangeKind::HaloExchange;
  // An axis of size 1 splits nothing.
  return llvm::equal(mesh.resolve(route.from).dims, mesh.resolve(route.to).dims,
                     [](const Partition &from, const Partition &to) {
                       return from.axes == to.axes ||
                              (from.shards.size() == 1 &&
                               to.shards.size() == 1);
                     });
}

Value suffuse::buildExchange(GraphBuilder &b, RankView &view,
                             const Route &route, Value source) {
  const Sharding &from = view.mesh.resolve(route.from);
  const Sharding &to = view.mesh.resolve(route.to);
  RankedTensorType type =
      view.holds(route.to) ? view.getType(route.to) : nullptr;

  if (!source && !type)
    return {};
  if (route.kind == dist::ExchangeKind::LocalSlice) {
    if (!type || source.getType() == type)
      return type ? source : Value();
    // A slice can be fused. Its offset is code, though, so it would set apart
    // each of the ranks that cut up a replicated tensor.
    if (dependsOnPosition(route, view.mesh))
      if (std::optional<Dims> start = findBox(view, from, to))
        return b.slice(source, *start, type.getShape());
  }

  DenseI64ArrayAttr keeps;
  if (source && type && route.kind == dist::ExchangeKind::HaloExchange)
    if (std::optional<Dims> start = findBox(view, to, from))
      keeps = b.builder.getDenseI64ArrayAttr(*start);
  return b.create<dist::ExchangeOp>(type, route.symbol, source, keeps)
      .getResult();
}

static Value addLeadingDim(GraphBuilder &b, Value part) {
  Dims shape(shapeOf(part));
  shape.insert(shape.begin(), 1);
  return b.reshape(part, shape);
}

static void exchangeTogether(GraphBuilder &b, RankView &view,
                             const Route &route, ArrayRef<PackedTensor> tensors,
                             MutableArrayRef<Value> parts) {
  bool isStack = areStacked(tensors);
  Value packed;
  if (parts[0]) {
    for (auto [each, part] : llvm::zip(tensors, parts)) {
      part = each.pack(b, part);
      part = isStack ? addLeadingDim(b, part) : part;
    }
    packed = b.concat(parts, isStack ? 0 : rankOf(parts[0]) - 1);
  }
  packed = buildExchange(b, view, route, packed);
  int64_t offset = 0;
  for (auto [index, each, part] : llvm::enumerate(tensors, parts)) {
    if (!packed)
      part = {};
    else if (isStack)
      part = each.unpack(b, b.take(packed, 0, index), 0);
    else
      part = each.unpack(b, packed, offset);
    offset += each.getWidth();
  }
}

SmallVector<Value> suffuse::buildMove(GraphBuilder &b, RankView &view,
                                      Operation *move, const Route &route,
                                      ArrayRef<Value> operands) {
  auto getLayout = [&](size_t index) -> const dist::Layout & {
    return view.mesh.resolve(move->getOperand(index).getType());
  };
  SmallVector<Value> parts(operands);
  for (auto [index, part] : llvm::enumerate(parts)) {
    if (!part || !getLayout(index).isPartial())
      continue;
    part = addLeadingDim(b, part);
  }

  if (parts.size() == 1)
    parts[0] = buildExchange(b, view, route, parts[0]);
  else
    exchangeTogether(b, view, route,
                     getPackedTensors(move, route.movedDims, view.mesh), parts);

  for (auto [index, part] : llvm::enumerate(parts)) {
    if (!part || !getLayout(index).isPartial())
      continue;
    part = shapeOf(part)[0] == 1
               ? b.reshape(part, shapeOf(part).drop_front())
               : b.reduce(getLayout(index).reduction, part, 0);
  }
  return parts;
}
