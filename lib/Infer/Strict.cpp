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

/// For each use that needs a sum to be finished, the use that finishes it.
using PendingSums = DenseMap<OpOperand *, OpOperand *>;

/// One call of the user's may be several ops, like a mean, or a product and its
/// bias, and nothing can be written between those. So the need passes to where
/// the value leaves its line, and a constraint there settles it.
static void passOn(OpOperand *use, PendingSums &sums) {
  SetVector<OpOperand *> pending;
  pending.insert(use);
  for (size_t i = 0; i < pending.size(); ++i) {
    Operation *op = pending[i]->getOwner();
    if (op->getLoc() != use->get().getLoc() || op->use_empty() ||
        op->hasTrait<graph::Product>() ||
        isa<dist::ConstrainOp, graph::NormOp>(op))
      sums.try_emplace(pending[i], use);
    else
      pending.insert_range(llvm::make_pointer_range(op->getUses()));
  }
}

static PendingSums findPendingSums(ArrayRef<Node> nodes,
                                   const dist::MeshInfo &mesh) {
  PendingSums sums;
  for (const Node &node : nodes)
    for (auto [use, type] : llvm::zip(node.operands, node.types))
      if (Type own = use->get().getType();
          own != type && mesh.resolve(own).isPartial())
        passOn(use, sums);
  return sums;
}

/// The axes of `layout`, as Python writes them.
static std::string spell(const Layout &layout, const Mesh &mesh) {
  std::vector<std::string> items;
  for (const Partition &partition : layout.dims) {
    SmallVector<std::string> names;
    for (int64_t axis : partition.axes)
      names.push_back(fmt::format("{:?}", mesh.getNames()[axis]));
    items.push_back(names.empty() ? "None"
                    : names.size() == 1
                        ? names[0]
                        : fmt::format("({})", fmt::join(names, ", ")));
  }
  return fmt::format("({}{})", fmt::join(items, ", "),
                     items.size() == 1 ? "," : "");
}

/// Shows how to ask for the axes of `layout`, for what `subject` names.
static void suggest(InFlightDiagnostic &error, std::string_view subject,
                    Layout layout, Type element, const dist::MeshInfo &mesh) {
  for (auto [partition, extent] : llvm::zip(layout.dims, layout.shape))
    partition = splitEvenly(mesh, partition.axes, extent);
  layout.partialAxes.clear();
  layout.reduction = graph::Reduction::Sum;
  RankedTensorType type = mesh.getType(layout, element);
  error.attachNote() << fmt::format(
      "to allow it, pass {}, of shape {}, through suffuse.constrain(x, {})",
      subject, layout.shape, spell(layout, mesh));
  // A diagnostic would put the type in quotes.
  std::string op;
  llvm::raw_string_ostream(op) << "dist.constrain %x : " << type.dropEncoding()
                               << " to " << type.getEncoding();
  error.attachNote() << "or, in IR, through " << op;
}

/// The first of the refusals that applies, in the order of docs/layouts.md.
static LogicalResult checkNorm(graph::NormOp op, const PendingSums &sums,
                               const dist::MeshInfo &mesh) {
  auto refuse = [&](StringRef name, const std::string &cause, Value value,
                    const Layout &fix) -> LogicalResult {
    InFlightDiagnostic error = emitError(op.getLoc())
                               << "strict mode: " << cause << " [" << name
                               << "]";
    suggest(error,
            value == op.getInput()    ? "its input"
            : value == op.getWeight() ? "its weight"
                                      : "its bias",
            fix, elementOf(value), mesh);
    return error;
  };
  bool isRms = op.getKind() == graph::NormKind::Rms;
  const Layout &x = mesh.resolve(op.getInput().getType());
  int64_t first = rankOf(op) - op.getCount();
  Layout whole = x;
  for (int64_t dim = first; dim < rankOf(op); ++dim)
    whole.dims[dim] = Partition::whole(x.shape[dim]);

  for (OpOperand &use : op->getOpOperands()) {
    if (!sums.contains(&use))
      continue;
    const Layout &terms = mesh.resolve(sums.at(&use)->get().getType());
    return refuse("partial_input",
                  fmt::format("an operand of this norm is partial along {}",
                              nameAxes(mesh, terms.partialAxes)),
                  use.get(),
                  use.get() == op.getInput()
                      ? whole
                      : Layout{Sharding::replicated(shapeOf(use.get()))});
  }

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
    if (!haveSameAxes(mesh.resolve(affine.getType()).dims, expected.dims))
      return refuse("gamma_mismatch",
                    "the weight or bias of this norm is not split as the "
                    "normalised dimensions are",
                    affine, expected);
  }
  return success();
}

/// Reports the first operand of `node` that needs a reshard.
static LogicalResult checkOperands(const Node &node, const PendingSums &sums,
                                   const dist::MeshInfo &mesh,
                                   DenseSet<Location> &reported) {
  for (auto [use, type] : llvm::zip(node.operands, node.types)) {
    OpOperand &cause = *sums.lookup_or(use, use);
    const Layout &from = mesh.resolve(cause.get().getType());
    const Layout &to = mesh.resolve(type);
    if (!sums.contains(use) && (from.isPartial() || !mustBeWritten(from, to)))
      continue;
    if (Location loc = locateReshard(cause, from);
        reported.insert(loc).second) {
      InFlightDiagnostic error =
          emitError(loc) << "strict mode: this needs a reshard that the "
                            "program does not ask for, since "
                         << explainReshard(cause, from, to, mesh);
      suggest(error,
              from.isPartial()
                  ? "the result"
                  : "the operand that lies as " + spell(from, mesh),
              to, elementOf(use->get()), mesh);
    }
    return failure();
  }
  return success();
}

LogicalResult suffuse::checkStrictness(ArrayRef<Node> nodes,
                                       const dist::MeshInfo &mesh) {
  PendingSums sums = findPendingSums(nodes, mesh);
  bool isSound = true;
  DenseSet<Location> reported;
  for (const Node &node : nodes) {
    if (node.role == Node::Written || node.operands.empty())
      continue;
    Operation *op = node.operands[0]->getOwner();
    if (node.rule.isStrictNorm && !reported.contains(op->getLoc()) &&
        failed(checkNorm(cast<graph::NormOp>(op), sums, mesh))) {
      reported.insert(op->getLoc());
      isSound = false;
      continue;
    }
    isSound &= succeeded(checkOperands(node, sums, mesh, reported));
  }
  return success(isSound);
}
