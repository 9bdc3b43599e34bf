//===- SplitPasses.cpp - A function for the backward pass -----------------===//
//
// Layouts have been inferred over both passes, and a saved value keeps its own.
// The backward pass computes any other value of the forward pass just before it
// first needs it, so that it holds few of them at a time.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Collect/SavedValues.h"
#include "lib/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace suffuse {
#define GEN_PASS_DEF_SPLITPASSESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
/// One pass, as a function that is copied from the joint one.
class PassBuilder {
public:
  PassBuilder(func::FuncOp joint, StringRef name, bool isBackward)
      : joint(joint), isBackward(isBackward), builder(joint),
        function(func::FuncOp::create(builder, joint.getLoc(), name,
                                      builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToStart(function.addEntryBlock());
    if (isBackward)
      function->setAttr(grad::backwardAttrName, builder.getUnitAttr());
    for (BlockArgument argument : joint.getArguments())
      if (DictionaryAttr attrs =
              takeAttrs(joint.getArgAttrDict(argument.getArgNumber())))
        addArgument(argument, attrs);
  }

  void addSavedArgument(Value value) { addArgument(value, getSavedAttrs()); }

  /// Copies `op`, after whatever it needs that is not there yet.
  void copy(Operation *op) {
    for (SmallVector<Operation *> pending = {op}; !pending.empty();) {
      Operation *next = pending.back();
      size_t waiting = pending.size();
      SmallVector<Value> used = getUsedValues(next);
      if (!copied.contains(next))
        for (Value value : llvm::reverse(used))
          if (!has(value))
            pending.push_back(value.getDefiningOp());
      if (pending.size() > waiting)
        continue;
      pending.pop_back();
      if (!copied.insert(next).second)
        continue;
      if (auto mark = dyn_cast<grad::CheckpointOp>(next))
        copies.map(mark.getResult(), copies.lookup(mark.getInput()));
      else
        builder.clone(*next, copies);
    }
  }

  bool has(Value value) const { return copies.contains(value); }

  void finish(ArrayRef<Value> saved) {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> attrsOfResults;
    auto addResult = [&](Value value, DictionaryAttr attrs) {
      if (!has(value))
        copy(value.getDefiningOp());
      results.push_back(copies.lookup(value));
      attrsOfResults.push_back(attrs);
    };
    Operation &end = joint.front().back();
    for (auto [index, value] : llvm::enumerate(end.getOperands()))
      if (DictionaryAttr attrs = takeAttrs(joint.getResultAttrDict(index)))
        addResult(value, attrs);
    for (Value value : saved)
      addResult(value, getSavedAttrs());
    func::ReturnOp::create(builder, end.getLoc(), results);
    function.setType(builder.getFunctionType(
        function.front().getArgumentTypes(), TypeRange(results)));
    function.setAllArgAttrs(attrsOfArguments);
    function.setAllResultAttrs(attrsOfResults);
  }

private:
  DictionaryAttr getSavedAttrs() {
    return builder.getDictionaryAttr(
        builder.getNamedAttr(grad::savedAttrName, builder.getUnitAttr()));
  }

  /// Null for a port of the other pass.
  DictionaryAttr takeAttrs(DictionaryAttr given) {
    NamedAttrList attrs(given);
    if (bool(attrs.erase(grad::backwardAttrName)) != isBackward)
      return {};
    return attrs.getDictionary(builder.getContext());
  }

  void addArgument(Value value, DictionaryAttr attrs) {
    copies.map(value,
               function.front().addArgument(value.getType(), value.getLoc()));
    attrsOfArguments.push_back(attrs);
  }

  func::FuncOp joint;
  bool isBackward;
  OpBuilder builder;
  func::FuncOp function;
  IRMapping copies;
  DenseSet<Operation *> copied;
  SmallVector<DictionaryAttr> attrsOfArguments;
};
} // namespace

/// What is computed only to be saved comes as soon as its operands are there.
static void buildForward(const Passes &passes, StringRef name,
                         ArrayRef<Value> saved) {
  func::FuncOp joint = passes.function;
  SetVector<Operation *> extra;
  auto addSources = [&](ArrayRef<Value> values) {
    for (Value value : values)
      if (Operation *op = value.getDefiningOp();
          op && !passes.forward.contains(op))
        extra.insert(op);
  };
  addSources(saved);
  for (size_t done = 0; done < extra.size();)
    addSources(getUsedValues(extra[done++]));

  PassBuilder forward(joint, name, /*isBackward=*/false);
  auto isThere = [&](Value value) {
    return forward.has(value) || value.getDefiningOp<arith::ConstantOp>();
  };
  for (Operation &op : joint.front()) {
    if (!passes.forward.contains(&op))
      continue;
    for (SmallVector<Operation *> ready = {&op}; !ready.empty();) {
      Operation *next = ready.pop_back_val();
      forward.copy(next);
      for (Operation *user : next->getUsers())
        if (extra.contains(user) && !forward.has(user->getResult(0)) &&
            llvm::all_of(user->getOperands(), isThere))
          ready.push_back(user);
    }
  }
  forward.finish(saved);
}

static void buildBackward(const Passes &passes, ArrayRef<Value> saved) {
  func::FuncOp joint = passes.function;
  PassBuilder backward(joint, "backward", /*isBackward=*/true);
  for (Value value : saved)
    backward.addSavedArgument(value);
  for (Operation &op : joint.front())
    if (passes.late.contains(&op))
      backward.copy(&op);
  backward.finish({});
}

namespace {
struct SplitPasses : suffuse::impl::SplitPassesPassBase<SplitPasses> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(dist::requireLayouts(module)))
      return signalPassFailure();
    for (func::FuncOp joint : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (grad::hasBackwardPorts(joint) && failed(split(joint)))
        return signalPassFailure();
  }

  LogicalResult split(func::FuncOp joint) {
    Passes passes(joint);
    for (Value result : passes.results)
      if (passes.isLate(result))
        return emitError(result.getLoc(),
                         "a result of the forward pass depends on an argument "
                         "of the backward pass");
    SetVector<Value> saved = chooseSavedValues(
        passes, dist::MeshInfo::of(getOperation()), recomputed);
    buildForward(passes, "forward", saved.getArrayRef());
    buildBackward(passes, saved.getArrayRef());
    joint.erase();
    return success();
  }
};
} // namespace
