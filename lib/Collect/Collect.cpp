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

static void widenPartial(OpResult result, const dist::MeshInfo &mesh) {
  Type narrow = elementOf(result);
  if (!mesh.resolve(result.getType()).isPartial() || !isNarrowFloat(narrow))
    return;
  OpBuilder builder(result.getOwner());
  graph::GraphBuilder b(builder, result.getLoc());
  result.setType(typeOf(result).clone(builder.getF32Type()));
  for (Operation *reshard : llvm::to_vector(result.getUsers())) {
    Value old = reshard->getResult(0);
    builder.setInsertionPoint(reshard);
    Value total =
        b.recreate(reshard, result, typeOf(old).clone(builder.getF32Type()));
    old.replaceAllUsesWith(b.cast(total, narrow));
    reshard->erase();
  }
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
      if (op->hasTrait<graph::Product>())
        products.push_back(op);
    });
    for (Operation *product : products)
      for (OpResult result : product->getResults())
        widenPartial(result, mesh);
    getOperation().walk([&](dist::ReshardOp op) {
      chooseCollective(
          op, dist::getMoveName(mesh, mesh.resolve(op->getOperand(0).getType()),
                                mesh.resolve(op->getResult(0).getType())));
    });
  }
};
} // namespace
