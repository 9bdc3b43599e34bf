//===- Guidance.cpp - Classifier-free guidance, as a batch of two ---------===//

#include "lib/Expand/Expand.h"
#include "lib/Expand/Sampling/Quantity.h"
#include "lib/Expand/Vectorise/MeshAxes.h"
#include "lib/Expand/Vectorise/Vectorise.h"

using namespace suffuse;

/// The sum of each sample's squared distances from its mean.
static Quantity getScatter(graph::GraphBuilder &b, Quantity x) {
  ArrayRef<int64_t> shape = shapeOf(x.get());
  auto sum = [&](Quantity terms) {
    return Quantity(b,
                    allowReshard(b, b.reduce(graph::Reduction::Sum, terms.get(),
                                             dimRange(1, std::ssize(shape)))));
  };
  Quantity mean = sum(x) / product(shape.drop_front());
  return sum(square(x - Quantity(b, b.spread(mean.get(), shape))));
}

LogicalResult suffuse::expandGuidance(sampler::GuidanceOp op) {
  SmallVector<StringAttr> axes;
  if (op.getAxis())
    axes.push_back(op.getAxisAttr());
  FailureOr<int64_t> ranks = countRanks(op, axes);
  if (failed(ranks))
    return failure();
  if (*ranks > 2)
    return emitError(op.getLoc()) << "guidance has two branches, but mesh axis "
                                  << axes[0] << " has " << *ranks << " ranks";

  OpBuilder builder(op);
  graph::GraphBuilder b(builder, op.getLoc());
  Batch both{2, 1};
  for (auto [uncond, cond] : llvm::zip(op.getUncond(), op.getCond())) {
    Dims shape(shapeOf(cond));
    shape.insert(shape.begin(), 1);
    both.values.push_back(
        b.concat({b.reshape(uncond, shape), b.reshape(cond, shape)}, 0));
  }
  if (failed(vectorise(b, op.getBody().front(), axes, both)))
    return failure();

  Value predictions =
      b.widen(axes.empty() ? both.values[0] : allowReshard(b, both.values[0]));
  auto spread = [&](Value number, ArrayRef<int64_t> shape) {
    return Quantity(b, b.spread(b.cast(number, elementOf(predictions)), shape));
  };
  Quantity uncond(b, b.take(predictions, 0, 0)),
      cond(b, b.take(predictions, 0, 1));
  Quantity guided =
      uncond + spread(op.getScale(), shapeOf(op)) * (cond - uncond);
  if (op.getRescale()) {
    Quantity share = spread(op.getRescale(), shapeOf(op).take_front());
    Quantity scatter = getScatter(b, guided);
    Quantity factor = 1 - share + share * sqrt(getScatter(b, cond) / scatter);
    guided = guided * spread(select(scatter > 0, factor, 1).get(), shapeOf(op));
  }
  op.replaceAllUsesWith(b.cast(guided.get(), elementOf(op)));
  op.erase();
  return success();
}
