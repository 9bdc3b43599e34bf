//===- Reasons.cpp - Why a value is resharded, in the user's terms --------===//

#include "lib/Infer/Reasons.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <fmt/ranges.h>

using namespace suffuse;
using dist::Layout;

std::string suffuse::nameAxes(const Mesh &mesh, const Axes &axes) {
  std::vector<std::string> names;
  for (int64_t axis : axes)
    names.push_back(fmt::format("'{}'", mesh.getNames()[axis]));
  return fmt::format("{}", fmt::join(names, " and "));
}

Location suffuse::locateReshard(OpOperand &use, const Layout &from) {
  return from.isPartial() ? use.get().getLoc() : use.getOwner()->getLoc();
}

std::string suffuse::explainReshard(OpOperand &use, const Layout &from,
                                    const Layout &to, const Mesh &mesh) {
  Operation *op = use.getOwner();
  if (from.isPartial())
    return "each rank holds a term of the result";
  if (isa<dist::ConstrainOp>(op))
    return "the program pins this layout";
  if (isa<func::ReturnOp>(op))
    return "the result has this layout";
  if (isa<graph::IfOp>(op))
    return "all ranks must take the same side of a branch";
  if (auto branch = dyn_cast<graph::IfOp>(op->getParentOp());
      branch && branch.getPredicate() && isa<graph::YieldOp>(op))
    return "both sides of a branch give a result in one layout";
  if (isa<LoopLikeOpInterface, RegionBranchTerminatorOpInterface>(op))
    return "the loop keeps one layout for what it carries";

  std::string name = op->getName().getStringRef().str();
  if (!llvm::includes(to.rootAxes, from.rootAxes))
    return fmt::format("only the root holds what {} needs", name);
  for (auto [dim, before] : llvm::enumerate(from.dims)) {
    for (int64_t axis : before.axes) {
      auto now = llvm::find_if(to.dims, [&](const Partition &after) {
        return llvm::is_contained(after.axes, axis);
      });
      if (now == to.dims.end())
        return fmt::format("{} needs dimension {} whole along {}", name, dim,
                           nameAxes(mesh, {axis}));
      if (size_t other = now - to.dims.begin(); other != dim)
        return fmt::format("{} has {} split dimension {} rather than {}", name,
                           nameAxes(mesh, {axis}), other, dim);
    }
  }
  for (auto [after, extent] : llvm::zip(to.dims, to.shape))
    if (!dist::tiles(after, extent))
      return fmt::format("{} reads beyond its shard", name);
  return fmt::format("{} needs the cuts elsewhere", name);
}
