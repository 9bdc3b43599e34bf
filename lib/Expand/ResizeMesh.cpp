//===- ResizeMesh.cpp - Settles the one mesh of a program -----------------===//

#include "lib/Passes.h"

#include <fmt/ranges.h>

namespace suffuse {
#define GEN_PASS_DEF_RESIZEMESHPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static LogicalResult resize(dist::MeshOp op, ArrayRef<std::string> entries) {
  dist::MeshAttr mesh = op.getMesh();
  std::vector<std::string> names;
  for (StringAttr name : mesh.getNames())
    names.push_back(name.str());

  Dims sizes(mesh.getSizes());
  DenseSet<StringRef> seen;
  for (StringRef entry : entries) {
    StringRef name = entry.rsplit('=').first.trim();
    int64_t size = 0;
    if (entry.rsplit('=').second.trim().getAsInteger(10, size))
      return emitError(UnknownLoc::get(op.getContext()))
             << "expected a mesh axis and its size, such as h=4, but got '"
             << entry << "'";
    auto axis = llvm::find(names, name);
    if (axis == names.end())
      return op.emitError(
          fmt::format("unknown mesh axis {:?}: the program declares {}",
                      name.str(), names));
    if (!seen.insert(name).second)
      return op.emitError("mesh axis \"") << name << "\" is resized twice";
    sizes[axis - names.begin()] = size;
  }

  auto resized = dist::MeshAttr::getChecked([&] { return op.emitError(); },
                                            op.getContext(), mesh.getNames(),
                                            ArrayRef(sizes), mesh.getRanks());
  if (resized)
    op.setMeshAttr(resized);
  return success(resized != nullptr);
}

namespace {
struct ResizeMesh : suffuse::impl::ResizeMeshPassBase<ResizeMesh> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto meshes = llvm::to_vector(module.getOps<dist::MeshOp>());
    if (meshes.size() > 1) {
      meshes[1]
              .emitError("a program has one mesh")
              .attachNote(meshes[0].getLoc())
          << "@" << meshes[0].getName() << " is declared here";
      return signalPassFailure();
    }
    if (meshes.empty()) {
      OpBuilder builder(&getContext());
      meshes.push_back(
          dist::MeshOp::create(builder, module.getLoc(), "mesh",
                               dist::MeshAttr::get(&getContext(), {}, {}, {})));
      SymbolTable(module).insert(meshes[0], module.getBody()->begin());
    }
    if (failed(resize(meshes[0], sizes)))
      signalPassFailure();
  }
};
} // namespace
