//===- AgreeOnBranches.cpp - Has all ranks take the same side -------------===//
//
// Our kernels and the sums of collectives give all ranks the same bits. A
// library need not: it may choose its algorithm by the device, or by timing. If
// ranks repeat a product that decides a predicate, they could part ways at a
// rounding and wait for each other for ever. There, one rank decides for all.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Infer/Pooling.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_AGREEONBRANCHESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The values that `value` is computed from, or that control flow passes on.
static SmallVector<Value> findSources(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (auto function = dyn_cast<func::FuncOp>(op)) {
    unsigned index = argument.getArgNumber();
    if (!function.getArgAttr(index, graph::stateAttrName))
      return {};
    ValueRange nexts = function.front().back().getOperands();
    return {nexts.take_back(function.getNumArguments() - index).front()};
  }
  auto loop = dyn_cast<graph::LoopOp>(op);
  if (loop && argument == loop.getRow())
    return {loop.getTable()};
  if (!isa<RegionBranchOpInterface>(op))
    return op->getOperands();
  unsigned index = argument ? argument.getArgNumber() - 1
                            : cast<OpResult>(value).getResultNumber();
  SmallVector<Value> sources;
  for (Region &region : op->getRegions())
    sources.push_back(region.front().back().getOperand(index));
  if (loop)
    sources.push_back(loop.getInits()[index]);
  return sources;
}

namespace {
struct AgreeOnBranches
    : suffuse::impl::AgreeOnBranchesPassBase<AgreeOnBranches> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(dist::requireLayouts(module)))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    stageAxis.reset();
    if (dist::PipelineOp pipeline = dist::findPipeline(module))
      stageAxis = mesh.findAxes(pipeline.getAxisAttr()).front();
    module.walk([&](graph::IfOp op) {
      if (op.getPredicate() && mayDiffer(op.getPredicate(), mesh))
        takeFromRoot(op, mesh);
    });
  }

  /// Whether several ranks compute the same part of `value`.
  bool isRepeated(Value value, const dist::MeshInfo &mesh) const {
    if (!isa<RankedTensorType>(value.getType()))
      return true;
    const dist::Layout &layout = mesh.resolve(value.getType());
    return llvm::any_of(findReplicatedAxes(mesh, layout, stageAxis),
                        [&](int64_t axis) {
                          return !llvm::is_contained(layout.partialAxes, axis);
                        });
  }

  bool mayDiffer(Value predicate, const dist::MeshInfo &mesh) const {
    SetVector<Value> values;
    values.insert(predicate);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!isRepeated(values[i], mesh))
        continue;
      Operation *op = values[i].getDefiningOp();
      if (op && op->hasTrait<graph::Product>())
        return true;
      values.insert_range(findSources(values[i]));
    }
    return false;
  }

  void takeFromRoot(graph::IfOp op, const dist::MeshInfo &mesh) const {
    Value predicate = op.getPredicate();
    Type everywhere = predicate.getType();
    dist::Layout root = mesh.resolve(everywhere);
    root.rootAxes = findReplicatedAxes(mesh, root, stageAxis);
    OpBuilder builder(op);
    StringAttr reason =
        builder.getStringAttr("all ranks must take the same side of a branch");
    for (Type type :
         {Type(mesh.getType(root, builder.getI1Type())), everywhere})
      predicate =
          dist::ReshardOp::create(builder, op.getLoc(), type, predicate, reason)
              .getResult(0);
    op.getPredicateMutable().assign(predicate);
  }

  std::optional<int64_t> stageAxis;
};
} // namespace
