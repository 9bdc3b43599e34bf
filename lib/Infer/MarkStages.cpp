//===- MarkStages.cpp - Makes every crossing between stages explicit ------===//
//
// A skip connection reaches a later stage without a word. It gets a
// `dist.stage` like any other value, so that inference finishes a partial sum
// before it crosses.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/StageMap.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_MARKSTAGESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
struct MarkStages : suffuse::impl::MarkStagesPassBase<MarkStages> {
  void runOnOperation() override {
    if (!hasStages(getOperation()))
      return markAllAnalysesPreserved();
    StageMap stages(getOperation());
    llvm::MapVector<std::pair<Value, int64_t>, SmallVector<OpOperand *>> skips;
    getOperation().walk([&](Operation *op) {
      if (isa<dist::StageOp>(op) || op->getNumRegions() > 0 ||
          op->hasTrait<OpTrait::IsTerminator>())
        return;
      for (OpOperand &use : op->getOpOperands())
        if (stages.get(use.get()) && stages.get(use.get()) != stages.get(op))
          skips[{use.get(), *stages.get(op)}].push_back(&use);
    });

    OpBuilder builder(&getContext());
    for (auto &[crossing, uses] : skips) {
      auto [value, stage] = crossing;
      builder.setInsertionPointAfterValue(value);
      auto entry = dist::StageOp::create(builder, value.getLoc(), value, stage,
                                         "a skip connection");
      for (OpOperand *use : uses)
        use->set(entry.getResult(0));
    }
  }
};
} // namespace
