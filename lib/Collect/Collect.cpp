//===- Collect.cpp - Makes all communication explicit ---------------------===//
//
//  1. A norm over a split dimension gets its moments from all ranks: each takes
//     those of its shard, and one small reduction merges them.
//  2. The terms of a partial result stay in f32 until they are combined, or the
//     rounding of a narrow product would depend on the mesh.
//  3. Each reshard becomes the collective that its two layouts amount to.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "dialects/Graph/Builder.h"
#include "lib/Infer/Rule.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_COLLECTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static void shareMoments(graph::NormOp op, const dist::MeshInfo &mesh) {
  if (!mustMergeMoments(op, mesh))
    return;

  OpBuilder builder(op);
  Type f64 = builder.getF64Type();
  Dims shape = graph::getMomentsShape(op.getKind(), op.getCount(), shapeOf(op));
  auto moments = graph::MomentsOp::create(
      builder, op.getLoc(), RankedTensorType::get(shape, f64), op.getKind(),
      op.getCount(), op.getInput());

  Rule rule = *getRule(moments);
  dist::Layout input = mesh.resolve(op.getType());
  Choice choice = rule.getReplicated();
  choice.rootAxes = input.rootAxes;
  choice = rule.adopt(mesh, choice, rule.tensors.front(), input).front();
  dist::Layout partial = rule.getLayout(choice, rule.tensors.back());
  moments.getResult().setType(mesh.getType(partial, f64));

  dist::Layout merged{static_cast<const Sharding &>(partial)};
  op.getMomentsMutable().assign(
      dist::ReshardOp::create(
          builder, op.getLoc(), mesh.getType(merged, f64), moments.getResult(),
          builder.getStringAttr(
              "graph.norm needs the statistics of all shards"))
          .getResult(0));
}

static void widenPartial(Operation *op, const dist::MeshInfo &mesh) {
  OpBuilder builder(op);
  graph::GraphBuilder b(builder, op->getLoc());
  Value result = op->getResult(0);
  if (!mesh.resolve(result.getType()).isPartial() ||
      !isNarrowFloat(elementOf(result)))
    return;
  // No library gives the wide sums of a narrow convolution.
  Value wide = isa<graph::ConvOp>(op)
                   ? b.recreateWide(op)
                   : b.recreate(op, op->getOperands(),
                                typeOf(result).clone(builder.getF32Type()));
  for (Operation *reshard : llvm::make_early_inc_range(op->getUsers())) {
    Value narrow = reshard->getResult(0);
    builder.setInsertionPoint(reshard);
    Value total =
        b.recreate(reshard, wide, typeOf(narrow).clone(elementOf(wide)));
    narrow.replaceAllUsesWith(b.cast(total, elementOf(narrow)));
    reshard->erase();
  }
  op->erase();
}

static void chooseCollective(dist::ReshardOp op, StringRef name) {
  OpBuilder builder(op);
  op->replaceAllUsesWith(
      builder.create(op.getLoc(), builder.getStringAttr(name), op.getInputs(),
                     op.getResultTypes(), op->getAttrs()));
  op.erase();
}

namespace {
struct Collect : suffuse::impl::CollectPassBase<Collect> {
  void runOnOperation() override {
    if (failed(dist::requireLayouts(getOperation())))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    getOperation().walk([&](graph::NormOp op) { shareMoments(op, mesh); });
    SmallVector<Operation *> products;
    getOperation().walk([&](Operation *op) {
      if (isa<graph::MatmulOp, graph::ConvOp>(op))
        products.push_back(op);
    });
    for (Operation *product : products)
      widenPartial(product, mesh);
    getOperation().walk([&](dist::ReshardOp op) {
      chooseCollective(
          op, dist::classify(mesh, mesh.resolve(op->getOperand(0).getType()),
                             mesh.resolve(op->getResult(0).getType())));
    });
  }
};
} // namespace
