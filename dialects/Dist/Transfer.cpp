//===- Transfer.cpp - What travels between two layouts --------------------===//

#include "dialects/Dist/Transfer.h"

using namespace suffuse;
using namespace suffuse::dist;

std::pair<Sharding, Sharding>
dist::getTransfer(const Mesh &mesh, const Layout &from, const Layout &to) {
  if (!from.isPartial())
    return {from, to};
  int64_t terms = mesh.getSize(from.partialAxes);
  auto stack = [&](Sharding sharding, Partition partition) {
    sharding.shape.insert(sharding.shape.begin(), terms);
    sharding.dims.insert(sharding.dims.begin(), std::move(partition));
    return sharding;
  };
  return {stack(from, {from.partialAxes, chunk(terms, terms)}),
          stack(to, Partition::whole(terms))};
}

std::vector<int64_t> dist::getTravelledAxes(const Mesh &mesh,
                                            const Sharding &from,
                                            const Sharding &to) {
  std::vector<int64_t> axes = from.rootAxes;
  llvm::erase_if(axes, [&](int64_t axis) {
    return llvm::is_contained(to.rootAxes, axis) &&
           mesh.getPosition(from.moveToRoot(mesh, 0), {&axis, 1}) ==
               mesh.getPosition(to.moveToRoot(mesh, 0), {&axis, 1});
  });
  for (auto [before, after] : llvm::zip(from.dims, to.dims))
    if (before != after)
      llvm::append_range(axes, before.axes);
  return axes;
}

Packing::Packing(const MeshInfo &mesh, Type fromType, Type toType)
    : element(cast<ShapedType>(fromType).getElementType()) {
  auto [source, target] =
      getTransfer(mesh, mesh.resolve(fromType), mesh.resolve(toType));
  from.rootAxes = source.rootAxes;
  from.rootPosition = source.rootPosition;
  to.rootAxes = target.rootAxes;
  to.rootPosition = target.rootPosition;
  // What the source splits comes first, so that transposed tensors pack alike.
  Dims order = dimRange(0, std::ssize(source.shape));
  llvm::stable_sort(order, [&](int64_t a, int64_t b) {
    return !source.dims[a].axes.empty() && source.dims[b].axes.empty();
  });
  for (int64_t dim : order) {
    int64_t extent = source.shape[dim];
    Partition whole = Partition::whole(extent);
    if (source.dims[dim] == whole && target.dims[dim] == whole)
      continue;
    dims.push_back(dim);
    from.shape.push_back(extent);
    from.dims.push_back(source.dims[dim]);
    to.dims.push_back(target.dims[dim]);
  }
  to.shape = from.shape;
}

ExchangeKind dist::classify(const Mesh &mesh, const Layout &from,
                            const Layout &to) {
  auto staysLocal = [&] {
    if (!from.isPartial())
      return isLocal(mesh, from, to);
    auto [source, target] = getTransfer(mesh, from, to);
    return isLocal(mesh, source, target);
  };
  if (staysLocal())
    return ExchangeKind::LocalSlice;

  if (from.isPartial()) {
    if (splitsOver(to, from.partialAxes))
      return ExchangeKind::ReduceScatter;
    return intersects(to.rootAxes, from.partialAxes) ? ExchangeKind::Reduce
                                                     : ExchangeKind::AllReduce;
  }
  if (from.rootAxes == to.rootAxes && from.rootPosition != to.rootPosition)
    return ExchangeKind::Send;
  if (splitsOver(to, from.rootAxes))
    return ExchangeKind::Scatter;
  if (splitsOver(from, to.rootAxes))
    return ExchangeKind::Gather;
  if (!llvm::includes(to.rootAxes, from.rootAxes))
    return ExchangeKind::Broadcast;

  ExchangeKind kind = ExchangeKind::HaloExchange;
  for (auto [before, after] : llvm::zip(from.dims, to.dims)) {
    for (int64_t axis : before.axes) {
      if (llvm::is_contained(after.axes, axis))
        continue;
      if (splitsOver(to, axis))
        return ExchangeKind::AllToAll;
      kind = ExchangeKind::AllGather;
    }
  }
  return kind;
}

std::string dist::getMoveName(const Mesh &mesh, const Layout &from,
                              const Layout &to) {
  return "dist." + stringifyEnum(classify(mesh, from, to)).str();
}

static LogicalResult verifyMoveOf(Operation *op, RankedTensorType from,
                                  RankedTensorType to) {
  auto before = dyn_cast_or_null<LayoutAttr>(from.getEncoding());
  auto after = dyn_cast_or_null<LayoutAttr>(to.getEncoding());
  if (!before || !after || from.dropEncoding() != to.dropEncoding() ||
      before.getMesh() != after.getMesh())
    return op->emitOpError("expects two layouts of one tensor on one mesh");
  if (failed(verifyLayout(op, before, from)) ||
      failed(verifyLayout(op, after, to)))
    return failure();
  if (!after.getPartialAxes().empty())
    return op->emitOpError("cannot make a value partial");
  MeshInfo mesh = MeshInfo::of(op, before);
  if (!covers(mesh.resolve(from), mesh.resolve(to)))
    return op->emitOpError("wants elements that no rank holds");
  if (isa<ReshardOp>(op))
    return success();
  std::string expected =
      getMoveName(mesh, mesh.resolve(from), mesh.resolve(to));
  if (op->getName().getStringRef() != expected)
    return op->emitOpError("stands between layouts that call for '")
           << expected << "'";
  return success();
}

LogicalResult dist::verifyMove(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults())
    return op->emitOpError("expects one result for each operand");
  for (auto [from, to] : llvm::zip(op->getOperands(), op->getResults()))
    if (failed(verifyMoveOf(op, typeOf(from), typeOf(to))))
      return failure();
  if (op->getNumOperands() == 1)
    return success();
  if (isa<ReshardOp, LocalSliceOp>(op))
    return op->emitOpError("expects one tensor");

  MeshInfo mesh = MeshInfo::of(
      op, cast<LayoutAttr>(typeOf(op->getResult(0)).getEncoding()));
  SmallVector<Packing, 2> packings;
  for (auto [from, to] : llvm::zip(op->getOperandTypes(), op->getResultTypes()))
    packings.emplace_back(mesh, from, to);
  if (!llvm::all_equal(packings))
    return op->emitOpError("has tensors that cannot travel as one");
  return success();
}
