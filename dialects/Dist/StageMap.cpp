//===- StageMap.cpp - Which stage computes each value ---------------------===//

#include "dialects/Dist/StageMap.h"

using namespace suffuse;

StageMap::StageMap(Operation *root) {
  root->walk([&](Operation *op) {
    if (auto entry = dyn_cast<dist::StageOp>(op)) {
      for (Value result : op->getResults())
        stages[result] = entry.getStage();
    } else if (isa<RegionBranchOpInterface>(op)) {
      for (Region &region : op->getRegions())
        for (auto [result, yielded] :
             llvm::zip(op->getResults(), region.front().back().getOperands()))
          follow(result, yielded);
    } else if (!isa<graph::TableOp>(op)) {
      for (Value result : op->getResults())
        stages[result] = get(op);
    }
  });
}

std::optional<int64_t> StageMap::get(Operation *op) const {
  std::optional<int64_t> stage;
  for (Value operand : op->getOperands())
    stage = std::max(stage, get(operand));
  return stage;
}

void StageMap::follow(Value value, Value source) {
  std::optional<int64_t> stage = std::max(get(value), get(source));
  stages[value] = stage;
}

bool suffuse::hasStages(Operation *root) {
  return root->walk([](dist::StageOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}
