//===- Layout.cpp - Layouts resolved against their mesh -------------------===//

#include "dialects/Dist/Layout.h"

#include <fmt/ranges.h>

using namespace suffuse;
using namespace suffuse::dist;

static std::vector<std::string> toStrings(ArrayRef<StringAttr> names) {
  std::vector<std::string> strings;
  for (StringAttr name : names)
    strings.push_back(name.str());
  return strings;
}

/// A list may name ranks of a larger world. Only their order matters here.
static std::vector<int64_t> renumber(std::vector<int64_t> ranks) {
  std::vector<int64_t> sorted = ranks;
  llvm::sort(sorted);
  for (int64_t &rank : ranks)
    rank = llvm::lower_bound(sorted, rank) - sorted.begin();
  return ranks;
}

MeshInfo::MeshInfo(MeshOp op)
    : Mesh(toStrings(op.getMesh().getNames()), op.getMesh().getSizes(),
           renumber(op.getMesh().getRanks())),
      name(op.getSymNameAttr()), links(op.getLinksAttr()) {}

std::optional<dist::Link> MeshInfo::getLink(int64_t axis) const {
  if (links)
    for (LinkAttr link : links.getAsRange<LinkAttr>())
      if (link.getAxis() == getNames()[axis])
        return Link{link.getLatency().getValueAsDouble(),
                    link.getBandwidth().getValueAsDouble()};
  return std::nullopt;
}

MeshInfo MeshInfo::of(ModuleOp module) {
  return MeshInfo(*module.getOps<MeshOp>().begin());
}

MeshInfo MeshInfo::of(Operation *user, LayoutAttr layout) {
  return MeshInfo(SymbolTable::lookupNearestSymbolFrom<MeshOp>(
      user->getParentOp(), layout.getMesh()));
}

std::vector<int64_t> MeshInfo::findAxes(ArrayRef<StringAttr> names) const {
  std::vector<int64_t> axes;
  for (StringAttr axis : names)
    axes.push_back(llvm::find(getNames(), axis.str()) - getNames().begin());
  return axes;
}

Layout MeshInfo::resolve(LayoutAttr attr, ArrayRef<int64_t> shape) const {
  Layout layout{
      {shape, {}, findAxes(attr.getRootAxes()), attr.getRootPosition()},
      findAxes(attr.getPartialAxes()),
      attr.getReduction()};
  llvm::sort(layout.rootAxes);
  llvm::sort(layout.partialAxes);
  for (auto [split, extent] : llvm::zip(attr.getDims(), shape)) {
    Partition &partition = layout.dims.emplace_back();
    partition.axes = findAxes(split.getAxes());
    if (split.getShards().empty())
      partition.shards = chunk(extent, getSize(partition.axes));
    for (DenseI64ArrayAttr bounds : split.getShards()) {
      Shard &shard = partition.shards.emplace_back();
      for (int64_t i = 0; i < bounds.size(); i += 2)
        shard.append({bounds[i], bounds[i + 1]});
    }
  }
  return layout;
}

const Layout &MeshInfo::resolve(Type type) const {
  auto tensor = cast<RankedTensorType>(type);
  std::unique_ptr<Layout> &layout = resolved[type];
  if (!layout)
    layout = std::make_unique<Layout>(
        resolve(cast<LayoutAttr>(tensor.getEncoding()), tensor.getShape()));
  return *layout;
}

/// Whether these are the bounds of `torch.chunk`.
static bool isEvenSplit(const Partition &partition, int64_t extent) {
  int64_t size = llvm::divideCeil(extent, partition.shards.size()), begin = 0;
  return llvm::all_of(partition.shards, [&](const Shard &shard) {
    Interval own{begin, std::min(extent, begin + size)};
    begin = own.end;
    return own.size() == 0 ? shard.empty()
                           : shard.size() == 1 && shard.front() == own;
  });
}

RankedTensorType MeshInfo::getType(const Layout &layout,
                                   Type elementType) const {
  MLIRContext *context = name.getContext();
  auto nameAxes = [&](ArrayRef<int64_t> axes) {
    return llvm::map_to_vector(axes, [&](int64_t axis) {
      return StringAttr::get(context, getNames()[axis]);
    });
  };
  SmallVector<SplitAttr> splits;
  for (auto [partition, extent] : llvm::zip(layout.dims, layout.shape)) {
    SmallVector<DenseI64ArrayAttr> shards;
    if (!isEvenSplit(partition, extent)) {
      for (const Shard &shard : partition.shards) {
        Dims bounds;
        for (Interval interval : shard)
          bounds.append({interval.begin, interval.end});
        shards.push_back(DenseI64ArrayAttr::get(context, bounds));
      }
    }
    splits.push_back(SplitAttr::get(context, nameAxes(partition.axes), shards));
  }
  return RankedTensorType::get(
      layout.shape, elementType,
      LayoutAttr::get(context, FlatSymbolRefAttr::get(name), splits,
                      nameAxes(layout.partialAxes), layout.reduction,
                      nameAxes(layout.rootAxes), layout.rootPosition));
}

LogicalResult dist::verifyLayout(Operation *user, LayoutAttr attr, Type type) {
  auto meshOp = SymbolTable::lookupNearestSymbolFrom<MeshOp>(
      user->getParentOp(), attr.getMesh());
  if (!meshOp)
    return user->emitError("no mesh is named ") << attr.getMesh();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape())
    return user->emitError("only a tensor of static shape has a layout, not ")
           << type;
  if (std::ssize(attr.getDims()) != tensor.getRank())
    return user->emitError("the layout has ")
           << attr.getDims().size() << " dimensions, but "
           << tensor.dropEncoding() << " has " << tensor.getRank();

  SmallVector<StringAttr> axes(attr.getPartialAxes());
  llvm::append_range(axes, attr.getRootAxes());
  for (SplitAttr split : attr.getDims())
    llvm::append_range(axes, split.getAxes());
  MeshInfo mesh(meshOp);
  for (StringAttr axis : axes) {
    if (llvm::is_contained(mesh.getNames(), axis.str()))
      continue;
    InFlightDiagnostic error = user->emitError("unknown mesh axis ") << axis;
    error.attachNote(meshOp.getLoc())
        << attr.getMesh() << " is declared here with axes "
        << fmt::format("{}", mesh.getNames());
    return error;
  }

  if (attr.getRootPosition() < 0 ||
      attr.getRootPosition() >= mesh.getSize(mesh.findAxes(attr.getRootAxes())))
    return user->emitError("the root's axes have no position ")
           << attr.getRootPosition();
  for (auto [dim, split] : llvm::enumerate(attr.getDims())) {
    int64_t positions = mesh.getSize(mesh.findAxes(split.getAxes()));
    if (!split.getShards().empty() &&
        std::ssize(split.getShards()) != positions)
      return user->emitError("the layout lists ")
             << split.getShards().size() << " shards of dimension " << dim
             << ", but its axes have " << positions << " positions";
    for (ArrayRef<int64_t> bounds : split.getShards())
      if (!bounds.empty() && bounds.back() > tensor.getDimSize(dim))
        return user->emitError("a shard ends at ")
               << bounds.back() << ", past dimension " << dim << " of "
               << tensor.dropEncoding();
  }
  return success();
}

bool dist::covers(const Partition &partition, int64_t extent) {
  return sizeOf(unite(partition.shards)) == extent;
}

bool dist::tiles(const Partition &partition, int64_t extent) {
  if (isEvenSplit(partition, extent))
    return true;
  int64_t held = 0;
  for (const Shard &shard : partition.shards)
    held += sizeOf(shard);
  return held == extent && covers(partition, extent);
}

bool dist::intersects(ArrayRef<int64_t> axes, ArrayRef<int64_t> others) {
  return llvm::any_of(
      axes, [&](int64_t axis) { return llvm::is_contained(others, axis); });
}

bool dist::splitsOver(const Sharding &layout, ArrayRef<int64_t> axes) {
  return llvm::any_of(layout.dims, [&](const Partition &partition) {
    return intersects(partition.axes, axes);
  });
}
