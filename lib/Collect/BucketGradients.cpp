//===- BucketGradients.cpp - Sums the ranks' terms in a few collectives ---===//
//
// The gradient of a replicated weight is a sum over the ranks, which nothing in
// the backward pass waits for. Such sums travel in buckets, in the order that
// their terms are computed. `plan-start-early` lets the work behind a bucket go
// on.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "dialects/Graph/Builder.h"
#include "lib/Infer/Partitions.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_BUCKETGRADIENTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The most is what PyTorch's data parallelism takes.
static constexpr double leastBucketBytes = 1 << 20, mostBucketBytes = 25 << 20;
static constexpr double leastBuckets = 4;

static double countBytes(Value value) {
  return static_cast<double>(countOf(value)) *
         getElementBytes(elementOf(value));
}

/// The sums of terms that only lead to results, by ops without a product.
static SmallVector<Operation *> findFinalSums(Block &body) {
  DenseSet<Operation *> final = {&body.back()};
  SmallVector<Operation *> sums;
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (op.hasTrait<graph::Product>() || op.getNumRegions() > 0 ||
        op.use_empty() || !llvm::all_of(op.getUsers(), [&](Operation *user) {
          return final.contains(user);
        }))
      continue;
    if (isa<dist::AllReduceOp, dist::ReduceScatterOp>(op))
      sums.push_back(&op);
    else
      final.insert(&op);
  }
  return sums;
}

/// Gives the dimension that a sum scatters evenly one index for each rank. Such
/// sums can travel together whatever their extents.
static Operation *scatterBlocks(Operation *sum, const dist::MeshInfo &mesh) {
  Value terms = sum->getOperand(0), total = sum->getResult(0);
  const dist::Layout &from = mesh.resolve(terms.getType());
  const dist::Layout &to = mesh.resolve(total.getType());
  auto isSplit = [](const Partition &each) { return !each.axes.empty(); };
  if (!from.hasWholeTerms() || !to.rootAxes.empty() ||
      llvm::count_if(to.dims, isSplit) != 1)
    return sum;
  int64_t dim = llvm::find_if(to.dims, isSplit) - to.dims.begin();
  const Partition &split = to.dims[dim];
  int64_t ranks = std::ssize(split.shards), extent = to.shape[dim];
  if (extent % ranks != 0 || split != splitEvenly(mesh, split.axes, extent))
    return sum;

  Dims shape(shapeOf(total));
  shape[dim] /= ranks;
  shape.insert(shape.begin() + dim, ranks);
  dist::Layout scattered{Sharding::replicated(shape)}, blocks = scattered;
  scattered.dims[dim] = splitEvenly(mesh, split.axes, ranks);
  blocks.partialAxes = from.partialAxes;
  blocks.reduction = from.reduction;
  OpBuilder builder(sum);
  graph::GraphBuilder b(builder, sum->getLoc());
  Value cut =
      b.create<graph::ReshapeOp>(mesh.getType(blocks, elementOf(total)), terms);
  Value own = b.recreate(sum, cut, mesh.getType(scattered, elementOf(total)));
  total.replaceAllUsesWith(b.create<graph::ReshapeOp>(total.getType(), own));
  sum->erase();
  return own.getDefiningOp();
}

/// Moves `op`, and what depends on it, to the end of its block.
static void moveToEnd(ArrayRef<Operation *> roots) {
  SetVector<Operation *> ops(roots.begin(), roots.end());
  for (size_t i = 0; i < ops.size(); ++i)
    ops.insert_range(ops[i]->getUsers());
  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : sorted)
    op->moveBefore(op->getBlock(), op->getBlock()->end());
}

namespace {
struct Bucket {
  /// It goes where the last of its terms is there.
  void close() {
    SmallVector<Value> terms;
    SmallVector<Type> types;
    for (Operation *sum : sums) {
      terms.push_back(sum->getOperand(0));
      types.push_back(sum->getResult(0).getType());
    }
    OpBuilder builder(sums.back()->getContext());
    builder.setInsertionPointAfterValue(terms.back());
    Operation *merged = graph::GraphBuilder(builder, sums.back()->getLoc())
                            .recreateAll(sums.back(), terms, types);
    for (auto [sum, total] : llvm::zip(sums, merged->getResults())) {
      sum->getResult(0).replaceAllUsesWith(total);
      sum->erase();
    }
  }

  OperationName name;
  dist::Packing packing;
  SmallVector<Operation *> sums;
  double bytes = 0;
};

struct BucketGradients
    : suffuse::impl::BucketGradientsPassBase<BucketGradients> {
  void runOnOperation() override {
    if (failed(dist::requireLayouts(getOperation())))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (grad::isBackward(function))
        fillBuckets(function.front(), dist::MeshInfo::of(getOperation()));
  }

  static void fillBuckets(Block &body, const dist::MeshInfo &mesh) {
    SmallVector<Operation *> sums = findFinalSums(body);
    moveToEnd(sums);
    double total = 0;
    for (Operation *&sum : sums) {
      Value terms = sum->getOperand(0);
      total += countBytes(terms);
      sum = scatterBlocks(sum, mesh);
      if (sum->getOperand(0) != terms)
        sum->getOperand(0).getDefiningOp()->moveAfter(terms.getDefiningOp());
    }
    llvm::sort(sums, [](Operation *a, Operation *b) {
      return a->getOperand(0).getDefiningOp()->isBeforeInBlock(
          b->getOperand(0).getDefiningOp());
    });
    double full =
        std::clamp(total / leastBuckets, leastBucketBytes, mostBucketBytes);

    std::vector<Bucket> buckets;
    for (Operation *sum : sums) {
      Value terms = sum->getOperand(0);
      dist::Packing packing(mesh, terms.getType(), sum->getResult(0).getType());
      auto open = llvm::find_if(buckets, [&](const Bucket &bucket) {
        return bucket.bytes < full && bucket.name == sum->getName() &&
               bucket.packing == packing;
      });
      // Packing a large one would only copy it.
      if (open == buckets.end() || countBytes(terms) >= full)
        open = buckets.insert(buckets.end(), {sum->getName(), packing});
      open->sums.push_back(sum);
      open->bytes += countBytes(terms);
    }
    llvm::for_each(buckets, std::mem_fn(&Bucket::close));
  }
};
} // namespace
