//===- SetTarget.cpp - Says what a module is compiled for -----------------===//

#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_SETTARGETPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
struct SetTarget : suffuse::impl::SetTargetPassBase<SetTarget> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto attr = graph::TargetAttr::getChecked(
        [&] { return emitError(module.getLoc()); }, &getContext(),
        StringRef(target), vectorBits.getValue(), dots.getValue(),
        dots.getValue(), tiles.getValue());
    if (!attr)
      return signalPassFailure();
    module->setAttr(graph::targetAttrName, attr);
  }
};
} // namespace
