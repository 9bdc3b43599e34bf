//===- Canonicalize.cpp - Folds that change no bit ------------------------===//
//
// Upstream folds a function of a constant with the host's libm, which rounds
// otherwise than our kernels. And what is constant depends on the mesh: one
// rank may hold nothing but padding. So functions stay unfolded.
//
//===----------------------------------------------------------------------===//

#include "lib/Passes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace suffuse {
#define GEN_PASS_DEF_CANONICALIZEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
struct FoldAllButFunctions : RewritePattern {
  explicit FoldAllButFunctions(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/100, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    SmallVector<Value> results;
    if (isa<math::MathDialect>(op->getDialect()) ||
        op->hasTrait<OpTrait::ConstantLike>() ||
        failed(rewriter.tryFold(op, results)))
      return failure();
    if (results.empty())
      rewriter.modifyOpInPlace(op, [] {});
    else
      rewriter.replaceOp(op, results);
    return success();
  }
};

struct Canonicalize : suffuse::impl::CanonicalizePassBase<Canonicalize> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    RewritePatternSet patterns(context);
    for (Dialect *dialect : context->getLoadedDialects())
      dialect->getCanonicalizationPatterns(patterns);
    for (RegisteredOperationName op : context->getRegisteredOperations())
      op.getCanonicalizationPatterns(patterns, context);
    patterns.add<FoldAllButFunctions>(context);
    // As for upstream's canonicalizer, not converging is no failure.
    std::ignore = applyPatternsGreedily(
        getOperation(), std::move(patterns),
        GreedyRewriteConfig()
            .setUseTopDownTraversal()
            .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal)
            .enableFolding(false));
  }
};
} // namespace
