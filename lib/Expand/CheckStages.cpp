//===- CheckStages.cpp - Refuses stages that cannot be placed -------------===//
//
// Afterwards a program with stages declares its pipeline, and each `dist.stage`
// has one value, so that later passes can treat it as an elementwise op.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Passes.h"

#include <fmt/ranges.h>

namespace suffuse {
#define GEN_PASS_DEF_CHECKSTAGESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static void split(dist::StageOp op) {
  OpBuilder builder(op);
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    op.getResult(index).replaceAllUsesWith(
        dist::StageOp::create(builder, op.getLoc(), input, op.getStage(),
                              op.getValueName(index))
            .getResult(0));
  op.erase();
}

static bool namesAxis(dist::LayoutAttr layout, StringAttr axis) {
  return llvm::is_contained(layout.getRootAxes(), axis) ||
         llvm::any_of(layout.getDims(), [&](dist::SplitAttr split) {
           return llvm::is_contained(split.getAxes(), axis);
         });
}

static LogicalResult checkAxis(ModuleOp module, dist::PipelineOp pipeline) {
  StringAttr axis = pipeline.getAxisAttr();
  ArrayRef<StringAttr> names =
      (*module.getOps<dist::MeshOp>().begin()).getMesh().getNames();
  if (!llvm::is_contained(names, axis))
    return emitError(pipeline.getLoc())
           << "stages need the mesh axis " << axis << ", but "
           << (names.empty()
                   ? "the program declares no mesh"
                   : fmt::format("the mesh has {}",
                                 llvm::map_to_vector(names, [](StringAttr a) {
                                   return a.str();
                                 })));

  WalkResult walked = module.walk([&](Operation *op) {
    WalkResult found =
        op->getAttrDictionary().walk([&](dist::LayoutAttr layout) {
          return namesAxis(layout, axis) ? WalkResult::interrupt()
                                         : WalkResult::advance();
        });
    if (found.wasInterrupted())
      emitError(op->getLoc())
          << "a layout cannot name the mesh axis " << axis
          << ", along which the stages lie; give the mesh another axis";
    return found;
  });
  return failure(walked.wasInterrupted());
}

static LogicalResult checkStages(ModuleOp module) {
  SmallVector<dist::StageOp> stages;
  module.walk([&](dist::StageOp op) { stages.push_back(op); });
  auto pipelines = llvm::to_vector(module.getOps<dist::PipelineOp>());
  if (pipelines.size() > 1)
    return emitError(pipelines[1].getLoc(), "a program has one pipeline");
  if (pipelines.empty() && stages.empty())
    return success();
  if (failed(dist::requireMesh(module)))
    return failure();
  if (pipelines.empty()) {
    auto builder = OpBuilder::atBlockBegin(module.getBody());
    pipelines.push_back(dist::PipelineOp::create(
        builder, stages.front().getLoc(), "pp", "round_robin"));
  }
  if (failed(checkAxis(module, pipelines.front())))
    return failure();
  if (!stages.empty() &&
      llvm::all_of(stages, [](dist::StageOp op) { return op.getStage() > 0; }))
    return emitError(stages.front().getLoc(),
                     "no value enters stage 0, with which a pipeline begins");
  llvm::for_each(stages, split);
  return success();
}

namespace {
struct CheckStages : suffuse::impl::CheckStagesPassBase<CheckStages> {
  void runOnOperation() override {
    if (failed(checkStages(getOperation())))
      signalPassFailure();
  }
};
} // namespace
