//===- ResizeMesh.cpp - Settles the one mesh of a program -----------------===//

#include "lib/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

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

/// Each entry is AXIS=SECONDS:BYTES_PER_SECOND, and replaces that axis's link.
static LogicalResult setLinks(dist::MeshOp op, ArrayRef<std::string> entries) {
  if (entries.empty())
    return success();
  Builder builder(op);
  auto read = [&](StringRef text) {
    double value = 0;
    return builder.getF64FloatAttr(text.getAsDouble(value) ? NAN : value);
  };
  SmallVector<Attribute> links;
  DenseSet<StringAttr> replaced;
  for (StringRef entry : entries) {
    auto [axis, figures] = entry.rsplit('=');
    auto link = dist::LinkAttr::getChecked(
        [&] { return emitError(op.getLoc()); }, op.getContext(),
        builder.getStringAttr(axis), read(figures.split(':').first),
        read(figures.split(':').second));
    if (!link)
      return failure();
    links.push_back(link);
    replaced.insert(link.getAxis());
  }
  if (ArrayAttr old = op.getLinksAttr())
    for (auto link : old.getAsRange<dist::LinkAttr>())
      if (!replaced.contains(link.getAxis()))
        links.push_back(link);
  op.setLinksAttr(builder.getArrayAttr(links));
  return op.verify();
}

/// The first op whose operands come from layouts on different meshes.
static Operation *findMixingOp(ModuleOp module) {
  DenseMap<Value, Attribute> meshes;
  Operation *mixing = nullptr;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op))
      for (BlockArgument argument : function.getArguments())
        if (auto layout = function.getArgAttrOfType<dist::LayoutAttr>(
                argument.getArgNumber(), dist::layoutAttrName))
          meshes[argument] = layout.getMesh();
    SetVector<Attribute> met;
    if (auto constrain = dyn_cast<dist::ConstrainOp>(op))
      met.insert(constrain.getLayout().getMesh());
    for (Value operand : op->getOperands())
      if (Attribute mesh = meshes.lookup(operand))
        met.insert(mesh);
    if (met.size() == 1)
      for (Value result : op->getResults())
        meshes[result] = met.front();
    mixing = met.size() > 1 ? op : nullptr;
    return mixing ? WalkResult::interrupt() : WalkResult::advance();
  });
  return mixing;
}

static void refuseMeshes(ModuleOp module,
                         MutableArrayRef<dist::MeshOp> meshes) {
  Operation *mixing = findMixingOp(module);
  Location loc = mixing ? mixing->getLoc() : meshes[1].getLoc();
  if (auto uses = SymbolTable::getSymbolUses(meshes[1], module);
      !mixing && uses && !uses->empty())
    loc = uses->begin()->getUser()->getLoc();
  InFlightDiagnostic error = emitError(loc)
                             << "a program has one mesh, but "
                             << (mixing ? "values on different meshes meet here"
                                        : "this names a second")
                             << " [mesh_mismatch]";
  error.attachNote() << "declare one mesh with all the axes, and name it in "
                        "every layout";
  for (dist::MeshOp mesh : meshes)
    error.attachNote(mesh.getLoc())
        << "@" << mesh.getName() << " is declared here";
}

namespace {
struct ResizeMesh : suffuse::impl::ResizeMeshPassBase<ResizeMesh> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto meshes = llvm::to_vector(module.getOps<dist::MeshOp>());
    if (meshes.size() > 1) {
      refuseMeshes(module, meshes);
      return signalPassFailure();
    }
    if (meshes.empty()) {
      OpBuilder builder(&getContext());
      meshes.push_back(dist::MeshOp::create(
          builder, module.getLoc(), "mesh",
          dist::MeshAttr::get(&getContext(), {}, {}, {}), /*links=*/nullptr));
      SymbolTable(module).insert(meshes[0], module.getBody()->begin());
    }
    if (failed(resize(meshes[0], sizes)) || failed(setLinks(meshes[0], links)))
      signalPassFailure();
  }
};
} // namespace
