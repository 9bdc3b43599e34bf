//===- Inline.cpp - Flattens the entry function ---------------------------===//
//
// Every call goes, because one function may need other layouts at each of its
// call sites. Fusion finds the repetition again, as equal kernels.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Expand.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

using namespace suffuse;

static constexpr int64_t maxOps = 1'000'000;
static constexpr size_t maxCallDepth = 256;

func::FuncOp suffuse::findEntry(ModuleOp module) {
  if (auto main = module.lookupSymbol<func::FuncOp>("main"))
    return main;
  auto candidates =
      llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                             [](func::FuncOp f) { return f.isPublic(); });
  if (candidates.size() == 1)
    return candidates.front();
  module.emitError("expected a function named @main, or exactly one public "
                   "function, but found ")
      << candidates.size();
  return {};
}

namespace {
/// Inlines callees before their callers, so that each is flattened once.
class Inliner {
public:
  explicit Inliner(Operation *module) : symbols(module) {}

  LogicalResult flatten(func::FuncOp function) {
    if (sizes.contains(function))
      return success();
    active.insert(function);
    int64_t size = 0;
    SmallVector<func::CallOp> calls;
    function.walk([&](Operation *op) {
      ++size;
      if (auto call = dyn_cast<func::CallOp>(op))
        calls.push_back(call);
    });
    for (func::CallOp call : calls) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (active.contains(callee))
        return call.emitError("@") << call.getCallee() << " calls itself";
      if (active.size() > maxCallDepth)
        return call.emitError("calls nest more than ")
               << maxCallDepth << " deep";
      if (failed(flatten(callee)))
        return failure();
      size += sizes[callee];
      if (size > maxOps)
        return call.emitError("with its calls inlined, the program has more "
                              "than ")
               << maxOps << " ops";
      replace(call, callee.front());
    }
    active.erase(function);
    sizes[function] = size;
    return success();
  }

private:
  static void replace(func::CallOp call, Block &body) {
    OpBuilder builder(call);
    IRMapping values;
    values.map(body.getArguments(), call.getOperands());
    for (Operation &op : body.without_terminator())
      builder.clone(op, values)->walk([&](Operation *copy) {
        copy->setLoc(CallSiteLoc::get(copy->getLoc(), call.getLoc()));
      });
    for (auto [result, returned] :
         llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
      result.replaceAllUsesWith(values.lookup(returned));
    call.erase();
  }

  SymbolTable symbols;
  DenseSet<Operation *> active;
  DenseMap<Operation *, int64_t> sizes;
};
} // namespace

LogicalResult suffuse::inlineCalls(func::FuncOp entry) {
  return Inliner(entry->getParentOp()).flatten(entry);
}
