//===- Strict.cpp - What strict mode refuses ------------------------------===//

#include "lib/Infer/Strict.h"
#include "lib/Infer/Reasons.h"

#include <fmt/ranges.h>

using namespace suffuse;
using dist::Layout;

bool suffuse::mustBeWritten(const Layout &from, const Layout &to) {
  for (auto [before, after] : llvm::zip(from.dims, to.dims))
    if (!llvm::equal(before.axes,
                     ArrayRef(after.axes).take_front(before.axes.size())))
      return true;
  return from.partialAxes != to.partialAxes ||
         !llvm::includes(to.rootAxes, from.rootAxes);
}

bool suffuse::breaksStrictNorm(const Rule &rule, const Choice &choice) {
  return rule.isStrictNorm && !rule.getAxes(choice, Factor::Normalised).empty();
}

/// Shows how to ask for the axes of `layout`.
static void suggest(InFlightDiagnostic &error, Layout layout, Type element,
                    const dist::MeshInfo &mesh) {
  std::vector<std::string> items;
  for (auto [partition, extent] : llvm::zip(layout.dims, layout.shape)) {
    partition = level(mesh, partition.axes, extent);
    std::vector<std::string> names;
    for (int64_t axis : partition.axes)
      names.push_back(fmt::format("{:?}", mesh.getNames()[axis]));
    items.push_back(names.empty() ? "None"
                    : names.size() == 1
                        ? names[0]
                        : fmt::format("({})", fmt::join(names, ", ")));
  }
  layout.partialAxes.clear();
  layout.reduction = graph::Reduction::Sum;
  RankedTensorType type = mesh.getType(layout, element);
  error.attachNote() << fmt::format(
      "to allow it, pass the tensor of shape {} through "
      "suffuse.constrain(x, ({}{}))",
      layout.shape, fmt::join(items, ", "), items.size() == 1 ? "," : "");
  error.attachNote() << "or, in IR, through dist.constrain %x : "
                     << type.dropEncoding() << " to " << type.getEncoding();
}

/// The first of the refusals that applies, in the order of docs/layouts.md.
static LogicalResult checkNorm(graph::NormOp op, const dist::MeshInfo &mesh) {
  auto refuse = [&](StringRef name, const std::string &cause, Value value,
                    const Layout &fix) -> LogicalResult {
    InFlightDiagnostic error = emitError(op.getLoc())
                               << "strict mode: " << cause << " [" << name
                               << "]";
    suggest(error, fix, elementOf(value), mesh);
    return error;
  };
  bool isRms = op.getKind() == graph::NormKind::Rms;
  const Layout &x = mesh.resolve(op.getInput().getType());
  int64_t first = rankOf(op) - op.getCount();
  Layout whole = x;
  for (int64_t dim = first; dim < rankOf(op); ++dim)
    whole.dims[dim] = Partition::whole(x.shape[dim]);

  for (Value operand : op->getOperands())
    if (const Layout &layout = mesh.resolve(operand.getType());
        layout.isPartial())
      return refuse("partial_input",
                    fmt::format("an operand of this norm is partial along {}",
                                nameAxes(mesh, layout.partialAxes)),
                    operand,
                    operand == op.getInput()
                        ? whole
                        : Layout{Sharding::replicated(layout.shape)});

  for (int64_t dim = first; dim < rankOf(op); ++dim)
    if (const Axes &axes = x.dims[dim].axes;
        isRms ? mesh.getSize(axes) > 1 : !axes.empty())
      return refuse("normalized_dim_split",
                    fmt::format("dimension {} is normalised, but split over {}",
                                dim, nameAxes(mesh, axes)),
                    op.getInput(), whole);

  for (Value affine : {op.getWeight(), op.getBias()}) {
    if (!affine)
      continue;
    Layout expected{{shapeOf(affine), {x.dims.begin() + first, x.dims.end()}}};
    if (!std::ranges::equal(mesh.resolve(affine.getType()).dims, expected.dims,
                            {}, &Partition::axes, &Partition::axes))
      return refuse("gamma_mismatch",
                    "the weight or bias of this norm is not split as the "
                    "normalised dimensions are",
                    affine, expected);
  }
  return success();
}

/// Whether `use` leads only to constraints, without leaving the line that made
/// its value. One call of the user's may be several ops, like a product and its
/// bias, and nothing can be written between those.
static bool isConstrainedByItsLine(OpOperand &use) {
  SetVector<Operation *> pending;
  pending.insert(use.getOwner());
  for (size_t i = 0; i < pending.size(); ++i) {
    Operation *op = pending[i];
    if (isa<dist::ConstrainOp>(op))
      continue;
    if (op->getLoc() != use.get().getLoc() || op->use_empty())
      return false;
    pending.insert(op->user_begin(), op->user_end());
  }
  return true;
}

LogicalResult suffuse::checkStrictness(ArrayRef<Node> nodes,
                                       const dist::MeshInfo &mesh) {
  bool isSound = true;
  DenseSet<Location> reported;
  for (const Node &node : nodes) {
    if (node.role == Node::Written || node.operands.empty() ||
        reported.contains(node.operands[0]->getOwner()->getLoc()))
      continue;
    Operation *op = node.operands[0]->getOwner();
    bool isFaulty = node.rule.isStrictNorm &&
                    failed(checkNorm(cast<graph::NormOp>(op), mesh));
    for (auto [use, type] : llvm::zip(node.operands, node.types)) {
      const Layout &from = mesh.resolve(use->get().getType());
      const Layout &to = mesh.resolve(type);
      if (isFaulty || !mustBeWritten(from, to) ||
          (from.isPartial() && isConstrainedByItsLine(*use)))
        continue;
      InFlightDiagnostic error =
          emitError(locateReshard(*use, from))
          << "strict mode: this needs a reshard that the program does not ask "
             "for, since "
          << explainReshard(*use, from, to, mesh);
      suggest(error, to, elementOf(use->get()), mesh);
      isFaulty = true;
    }
    if (isFaulty)
      reported.insert(op->getLoc());
    isSound &= !isFaulty;
  }
  return success(isSound);
}
