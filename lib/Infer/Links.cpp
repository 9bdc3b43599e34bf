//===- Links.cpp - The figures that the user gives for mesh axes ----------===//

#include "lib/Infer/Links.h"

#include <fmt/ranges.h>

using namespace suffuse;

static LogicalResult addLink(Links &links, StringRef entry, dist::MeshOp op,
                             const Mesh &mesh) {
  auto [name, figures] = entry.rsplit('=');
  auto axis = llvm::find(mesh.getNames(), name);
  if (axis == mesh.getNames().end())
    return emitError(op.getLoc())
           << fmt::format("a link names the unknown mesh axis {:?}: the "
                          "program declares {}",
                          name.str(), mesh.getNames());
  LinkFigures link{};
  if (figures.split(':').first.getAsDouble(link.latency) ||
      figures.split(':').second.getAsDouble(link.bandwidth) ||
      !(link.latency >= 0 && link.latency <= 1e3) ||
      !(link.bandwidth >= 1 && link.bandwidth <= 1e18))
    return emitError(op.getLoc())
           << "a link needs a latency of 0 to 1000 seconds and a bandwidth of "
              "1 to 1e18 bytes a second, but got '"
           << entry << "'";
  if (!links.try_emplace(axis - mesh.getNames().begin(), link).second)
    return emitError(op.getLoc())
           << "mesh axis \"" << name << "\" has two links";
  return success();
}

FailureOr<Links> suffuse::parseLinks(ArrayRef<std::string> entries,
                                     dist::MeshOp op) {
  dist::MeshInfo mesh(op);
  Links links;
  for (const std::string &entry : entries)
    if (failed(addLink(links, entry, op, mesh)))
      return failure();
  return links;
}
