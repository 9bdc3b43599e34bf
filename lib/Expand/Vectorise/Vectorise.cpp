//===- Vectorise.cpp - Runs the ops of one example on many ----------------===//

#include "lib/Expand/Vectorise/Vectorise.h"
#include "lib/Expand/Vectorise/BatchBuilder.h"
#include "lib/Expand/Vectorise/MeshAxes.h"
#include "lib/OpInterfaces.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

using namespace suffuse;
using namespace suffuse::graph;

namespace {
/// Walks the blocks, and joins the batches in control flow.
class Vectoriser {
public:
  Vectoriser(GraphBuilder &b, ArrayRef<StringAttr> axes,
             ArrayRef<Batch> batches)
      : b(b), axes(axes) {
    for (const Batch &batch : batches)
      builders.emplace_back(b, shared, axes, batch);
  }

  /// Each batch goes as far as it can before the next begins.
  LogicalResult visit(Block &block) {
    SmallVector<Operation *> pending;
    auto flush = [&] {
      for (BatchBuilder &builder : llvm::drop_begin(builders))
        for (Operation *op : pending) {
          b.loc = op->getLoc();
          builder.visit(op);
        }
      pending.clear();
    };
    for (auto next = block.begin(); &*next != &block.back(); ++next) {
      next = prepareBranch(next);
      Operation &op = *next;
      b.loc = op.getLoc();
      if (failed(checkAxes(&op)))
        return failure();
      if (!varies(&op)) {
        b.builder.clone(op, shared);
      } else if (isa<BatchingOpInterface>(op)) {
        builders.front().visit(pending.emplace_back(&op));
      } else if (op.getNumRegions() == 0) {
        return op.emitOpError("has no rule for a batch");
      } else {
        flush();
        if (failed(visitControlFlow(&op)))
          return failure();
      }
    }
    flush();
    return success();
  }

  std::deque<BatchBuilder> builders;

private:
  /// Gives the first of the ops that are now in the place of the one there.
  Block::iterator prepareBranch(Block::iterator place) {
    auto branch = dyn_cast<IfOp>(*place);
    if (!branch || !builders.front().varies(branch.getPredicate()) ||
        mayDiverge.contains(branch) ||
        (builders.size() == 1 && builders.front().count == 1))
      return place;
    Operation *before = branch->getPrevNode();
    mayDiverge.insert_range(allowDivergence(branch));
    return before ? std::next(before->getIterator())
                  : branch->getBlock()->begin();
  }

  /// Whether any example takes the first region.
  Value joinPredicates(IfOp op) {
    if (!builders.front().varies(op.getPredicate()))
      return shared.lookupOrDefault(op.getPredicate());
    Value all = b.concat(getFolded(op.getPredicate()), 0);
    Value any = b.reduce(Reduction::Max,
                         b.create<arith::UIToFPOp>(
                             typeOf(all).clone(b.builder.getF32Type()), all),
                         0);
    // Whoever asks for a step cache asks for the collectives of its decision.
    if (op.getSkips())
      any = allowReshard(b, any);
    return b.create<arith::CmpFOp>(arith::CmpFPredicate::OGT, any,
                                   b.constant(0, any));
  }

  bool varies(Operation *root) {
    return root
        ->walk([&](Operation *op) {
          return WalkResult(
              success(llvm::none_of(op->getOperands(), [&](Value operand) {
                return builders.front().varies(operand);
              })));
        })
        .wasInterrupted();
  }

  LogicalResult checkAxes(Operation *op) {
    auto constrain = dyn_cast<dist::ConstrainOp>(op);
    if (!constrain || !varies(op))
      return success();
    SmallVector<StringAttr> used(constrain.getLayout().getRootAxes());
    for (dist::SplitAttr split : constrain.getLayout().getDims())
      llvm::append_range(used, split.getAxes());
    for (StringAttr axis : axes)
      if (llvm::is_contained(used, axis))
        return emitError(op->getLoc())
               << "mesh axis " << axis
               << " cannot split this value, since each of its ranks has "
                  "another: the value is inside a map or guidance over it";
    return success();
  }

  SmallVector<Value> getFolded(ValueRange values) {
    SmallVector<Value> all;
    for (BatchBuilder &builder : builders)
      all.append(builder.getFolded(values));
    return all;
  }

  void bind(ValueRange values, ValueRange all) {
    for (auto [index, builder] : llvm::enumerate(builders))
      for (auto [value, batch] :
           llvm::zip(values, all.drop_front(index * values.size())))
        builder.bind(value, batch);
  }

  /// All that a loop carries or a branch gives is taken to vary.
  LogicalResult visitControlFlow(Operation *op) {
    if (isa<TableOp>(op))
      return emitError(op->getLoc(),
                       "the examples of a map share their times "
                       "and their first step, but here they differ");
    SmallVector<Type> types;
    for (BatchBuilder &builder : builders)
      for (Value result : op->getResults())
        types.push_back(builder.getFoldedType(result));
    Operation *copy = nullptr;
    auto loop = dyn_cast<LoopOp>(op);
    if (loop)
      copy = b.create<LoopOp>(types, shared.lookupOrDefault(loop.getTable()),
                              getFolded(loop.getInits()));
    else if (auto branch = cast<IfOp>(op); branch.getPredicate())
      copy = b.recreateAll(op, joinPredicates(branch), types);
    else
      copy = b.recreateAll(op, {}, types);

    for (auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions())) {
      OpBuilder::InsertionGuard guard(b.builder);
      Block *body = b.builder.createBlock(&to);
      if (loop) {
        shared.map(loop.getRow(),
                   body->addArgument(loop.getRow().getType(), b.loc));
        for (Type type : types)
          body->addArgument(type, b.loc);
        bind(loop.getCarried(), body->getArguments().drop_front());
      }
      if (failed(visit(from.front())))
        return failure();
      b.create<YieldOp>(getFolded(from.front().getTerminator()->getOperands()));
    }
    bind(op->getResults(), copy->getResults());
    return success();
  }

  GraphBuilder &b;
  ArrayRef<StringAttr> axes;
  /// The copies of the values that are the same for all examples.
  IRMapping shared;
  DenseSet<IfOp> mayDiverge;
};
} // namespace

LogicalResult suffuse::vectorise(GraphBuilder &b, Block &block,
                                 ArrayRef<StringAttr> axes,
                                 MutableArrayRef<Batch> batches) {
  Location loc = b.loc;
  auto distribute = [&](BatchBuilder &builder, Value stacked) {
    return axes.empty() ? stacked
                        : builder.distribute(stacked, {}, {}, /*isOpen=*/true);
  };

  Vectoriser vectoriser(b, axes, batches);
  for (auto [builder, batch] : llvm::zip(vectoriser.builders, batches))
    for (auto [argument, stacked] :
         llvm::zip(block.getArguments(), batch.values))
      builder.bind(argument, distribute(builder, stacked));
  if (failed(vectoriser.visit(block)))
    return failure();
  b.loc = loc;
  for (auto [builder, batch] : llvm::zip(vectoriser.builders, batches)) {
    batch.values.clear();
    for (Value yielded : block.getTerminator()->getOperands())
      batch.values.push_back(distribute(builder, builder.getStacked(yielded)));
  }
  return success();
}
