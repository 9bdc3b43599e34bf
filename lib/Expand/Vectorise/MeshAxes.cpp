//===- MeshAxes.cpp - What the sampler ops ask of the mesh ----------------===//

#include "lib/Expand/Vectorise/MeshAxes.h"

#include "mlir/IR/BuiltinOps.h"

#include <fmt/ranges.h>

using namespace suffuse;

static dist::MeshOp findMesh(Operation *user) {
  auto meshes = user->getParentOfType<ModuleOp>().getOps<dist::MeshOp>();
  return meshes.empty() ? nullptr : *meshes.begin();
}

FailureOr<int64_t> suffuse::countRanks(Operation *user,
                                       ArrayRef<StringAttr> axes) {
  ArrayRef<StringAttr> names;
  dist::MeshOp mesh = findMesh(user);
  if (mesh)
    names = mesh.getMesh().getNames();
  int64_t ranks = 1;
  for (StringAttr axis : axes) {
    const auto *found = llvm::find(names, axis);
    if (found == names.end())
      return emitError(user->getLoc()) << fmt::format(
                 "unknown mesh axis {:?}: the program declares {}", axis.str(),
                 llvm::map_to_vector(names, std::mem_fn(&StringAttr::str)));
    if (llvm::count(axes, axis) > 1)
      return emitError(user->getLoc())
             << "mesh axis " << axis << " is named twice";
    ranks *= mesh.getMesh().getSizes()[found - names.begin()];
  }
  return ranks;
}

Value suffuse::constrain(graph::GraphBuilder &b, Value value,
                         ArrayRef<dist::SplitAttr> dims,
                         ArrayRef<StringAttr> rootAxes, bool isOpen) {
  dist::MeshOp mesh = findMesh(b.builder.getBlock()->getParentOp());
  if (!mesh)
    return value;
  auto layout =
      dist::LayoutAttr::get(mesh.getContext(), SymbolRefAttr::get(mesh), dims,
                            {}, graph::Reduction::Sum, rootAxes,
                            /*root_position=*/0);
  return b.create<dist::ConstrainOp>(value, layout, isOpen);
}

Value suffuse::allowReshard(graph::GraphBuilder &b, Value value, bool isWhole) {
  SmallVector<dist::SplitAttr> dims(
      rankOf(value), dist::SplitAttr::get(value.getContext(), {}, {}));
  return constrain(b, value, dims, {}, /*isOpen=*/!isWhole);
}
