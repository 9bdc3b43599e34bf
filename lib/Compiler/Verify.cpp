//===- Verify.cpp - Rejects what should be gone after a phase -------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Plan/MemoryOrder.h"
#include "dialects/Sampler/Sampler.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Fuse/IndexMaps.h"
#include "lib/Infer/Rule.h"

namespace suffuse {
#define GEN_PASS_DEF_VERIFYPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static bool hasTensors(Operation *op) {
  return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>) ||
         llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
}

/// The phase that removes `op` from functions, if one does.
static std::optional<Phase> getRemover(Operation *op) {
  if (isa<grad::CheckpointOp>(op))
    return Phase::Collect;
  if (isa<sampler::SamplerDialect, grad::GradDialect>(op->getDialect()) ||
      isa<func::CallOp>(op))
    return Phase::Expand;
  if (isa<dist::ConstrainOp>(op))
    return Phase::Infer;
  if (isa<dist::ReshardOp, dist::StageOp>(op))
    return Phase::Collect;
  if (dist::isMove(op) ||
      isa<graph::WeightOp, graph::NormOp, graph::MomentsOp, graph::DigitSumsOp,
          graph::FromDigitsOp, graph::TakeRowsOp, graph::AttentionGradOp>(op))
    return Phase::Localise;
  if (isFusible(op) || isa<graph::AttentionOp, graph::ScatterOp>(op))
    return Phase::Fuse;
  if (hasTensors(op) || isa<graph::GraphDialect>(op->getDialect()))
    return Phase::Plan;
  return std::nullopt;
}

static LogicalResult verifyLayouts(Operation *op, Phase phase,
                                   const dist::MeshInfo &mesh) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Type type :
       llvm::make_filter_range(types, llvm::IsaPred<RankedTensorType>)) {
    auto layout = dyn_cast_or_null<dist::LayoutAttr>(
        cast<RankedTensorType>(type).getEncoding());
    if (!layout)
      return op->emitOpError("has a tensor with no layout");
    if (failed(dist::verifyLayout(op, layout, type)))
      return failure();
    if (isa<func::ReturnOp>(op) && !layout.getPartialAxes().empty())
      return op->emitOpError("returns a partial value");
  }
  if (auto branch = dyn_cast<graph::IfOp>(op);
      branch && branch.getPredicate() &&
      !mesh.resolve(branch.getPredicate().getType()).isReplicated())
    return op->emitOpError("has a predicate that could differ between ranks");
  // Their own verifiers hold these to their layouts.
  if (dist::isMove(op) || isa<RegionBranchOpInterface>(op) ||
      op->hasTrait<OpTrait::IsTerminator>())
    return success();
  if (failed(verifyRule(op, mesh)))
    return failure();
  auto norm = dyn_cast<graph::NormOp>(op);
  if (phase == Phase::Collect && norm && mustMergeMoments(norm, mesh))
    return op->emitOpError("normalises a split dimension without its moments");
  return success();
}

static LogicalResult verifyOrders(Operation *op, SymbolTable &symbols) {
  auto expect = [&](Value value, ArrayRef<int64_t> order) -> LogicalResult {
    if (plan::isSameOrder(shapeOf(value), plan::getOrder(value), order))
      return success();
    return op->emitOpError("needs a value in the order [") << order << "]";
  };
  if (auto write = dyn_cast<dist::WriteOp>(op);
      write && symbols.lookup<dist::OutputOp>(write.getPort()))
    return expect(write.getValue(), dimRange(0, rankOf(write.getValue())));
  if (auto conv = dyn_cast<graph::ConvOp>(op))
    return expect(conv.getInput(), plan::getChannelsLast(rankOf(conv)));
  return success();
}

namespace {
struct Verify : suffuse::impl::VerifyPassBase<Verify> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    std::optional<Phase> phase = findPhase(after);
    if (!phase)
      module.emitError("unknown phase ") << after;
    if (!phase || failed(dist::requireMesh(module)))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    SymbolTable symbols(module);
    sound.clear();
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      function.getBody().walk([&](Operation *op) {
        if (failed(verifyOp(op, *phase, mesh, symbols)))
          signalPassFailure();
      });
    for (auto kernel : module.getOps<plan::KernelOpInterface>()) {
      if (phase == Phase::Emit && !kernel.getTasks()) {
        kernel.emitOpError("has no code");
        signalPassFailure();
      }
    }
    markAllAnalysesPreserved();
  }

  LogicalResult verifyOp(Operation *op, Phase phase, const dist::MeshInfo &mesh,
                         SymbolTable &symbols) {
    if (isa<graph::TableOp>(op->getParentOp()))
      return success();
    if (std::optional<Phase> remover = getRemover(op);
        remover && remover <= phase)
      return op->emitOpError("should be gone after ") << after;
    if (phase >= Phase::Order)
      return verifyOrders(op, symbols);
    if ((phase != Phase::Infer && phase != Phase::Collect) ||
        sound.contains(graph::getSignature(op)))
      return success();
    if (failed(verifyLayouts(op, phase, mesh)))
      return failure();
    sound.insert(graph::getSignature(op));
    return success();
  }

  /// On a large mesh, layouts are too slow to check for each of many equal ops.
  DenseSet<graph::Signature> sound;
};
} // namespace
