//===- Vectorise.cpp - Runs the ops of one example on many ----------------===//

#include "lib/Expand/Vectorise/Vectorise.h"
#include "lib/Expand/Vectorise/MeshAxes.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

using namespace suffuse;
using namespace suffuse::graph;

static Dims prepend(int64_t first, ArrayRef<int64_t> rest) {
  Dims all = {first};
  llvm::append_range(all, rest);
  return all;
}

static Dims shift(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t dim) { return dim + 1; });
}

namespace {
/// The rule of each op, for one batch. A value is "folded" in the form that the
/// header describes, and "stacked" with the examples along a new dimension.
class Lane {
public:
  Lane(GraphBuilder &b, IRMapping &shared, ArrayRef<StringAttr> axes,
       const Batch &batch)
      : b(b), shared(shared), axes(axes), groups(batch.groups),
        count(batch.groups * batch.each) {}

  bool varies(Value value) const { return values.contains(value); }

  RankedTensorType getFoldedType(Value value) const {
    Dims shape = rankOf(value) == 0 ? Dims{1} : Dims(shapeOf(value));
    shape[0] *= count;
    return typeOf(value).clone(shape);
  }

  /// `batch` may be folded or stacked.
  void bind(Value value, Value batch) {
    values[value] = b.reshape(batch, getFoldedType(value).getShape());
  }

  Value getFolded(Value value) {
    if (!value || varies(value))
      return values.lookup(value);
    ArrayRef<int64_t> shape = shapeOf(value);
    ArrayRef<int64_t> folded = getFoldedType(value).getShape();
    if (shape.empty() || shape[0] == 1)
      return b.spread(getShared(value), folded);
    return b.reshape(b.broadcast(getShared(value), prepend(count, shape),
                                 dimRange(1, rankOf(value) + 1)),
                     folded);
  }

  SmallVector<Value> getFolded(ValueRange range) {
    return llvm::map_to_vector(range,
                               [&](Value value) { return getFolded(value); });
  }

  Value getStacked(Value value) {
    return b.reshape(getFolded(value), prepend(count, shapeOf(value)));
  }

  /// `batch`, with its groups on their ranks. `own` gives its last dimensions.
  Value distribute(Value batch, ArrayRef<dist::SplitAttr> own,
                   ArrayRef<StringAttr> rootAxes, bool isOpen) {
    Operation *user = b.builder.getBlock()->getParentOp();
    MLIRContext *context = b.builder.getContext();
    // Even splits would divide a group, where some ranks have none.
    SmallVector<DenseI64ArrayAttr> shards;
    int64_t ranks = *countRanks(user, axes), rows = shapeOf(batch)[0] / groups;
    for (int64_t rank = 0; groups < ranks && rank < ranks; ++rank)
      shards.push_back(b.builder.getDenseI64ArrayAttr(
          rank < groups ? Dims{rank * rows, (rank + 1) * rows} : Dims()));
    SmallVector<dist::SplitAttr> dims(rankOf(batch) - own.size(),
                                      dist::SplitAttr::get(context, {}, {}));
    dims.front() = dist::SplitAttr::get(context, axes, shards);
    llvm::append_range(dims, own);
    return constrain(b, batch, dims, rootAxes, isOpen);
  }

  /// For an op with no regions, of which some operand varies.
  void visit(Operation *op) {
    if (isa<CheckOp, dist::StageOp>(op))
      return growAll(op);
    Value result = TypeSwitch<Operation *, Value>(op)
                       .Case<ReshapeOp, TransposeOp, BroadcastOp, SliceOp,
                             ResizeOp, ReverseOp, GatherOp, ScatterOp, ConcatOp,
                             ReduceOp, NormOp, MomentsOp, MatmulOp, ConvOp,
                             AttentionOp, PutRowsOp, dist::ConstrainOp>(
                           [&](auto concrete) { return build(concrete); })
                       .Default([&](Operation *) {
                         return isElementwise(op) ? grow(op) : Value();
                       });
    bind(op->getResult(0), result ? result : unroll(op));
  }

private:
  Value getShared(Value value) { return shared.lookupOrDefault(value); }

  Value grow(Operation *op, ValueRange operands) {
    return b.recreate(op, operands, getFoldedType(op->getResult(0)));
  }
  Value grow(Operation *op) { return grow(op, getFolded(op->getOperands())); }

  /// As `grow`, for any number of results.
  void growAll(Operation *op) {
    SmallVector<Value> operands = getFolded(op->getOperands());
    Operation *copy = b.builder.clone(*op);
    copy->setOperands(operands);
    for (auto [old, result] : llvm::zip(op->getResults(), copy->getResults())) {
      result.setType(getFoldedType(old));
      bind(old, result);
    }
  }

  /// As `grow`, for an op that shares `fixed` among its rows. Null if it
  /// varies.
  Value growExcept(Operation *op, ArrayRef<OpOperand *> fixed,
                   bool isStacked = false) {
    SmallVector<Value> operands;
    for (OpOperand &use : op->getOpOperands()) {
      bool isFixed = llvm::is_contained(fixed, &use);
      if (isFixed && varies(use.get()))
        return {};
      operands.push_back(isFixed     ? getShared(use.get())
                         : isStacked ? getStacked(use.get())
                                     : getFolded(use.get()));
    }
    return isStacked
               ? b.recreate(op, operands, getStackedType(op->getResult(0)))
               : grow(op, operands);
  }

  /// One example after the other, which is right for any op.
  Value unroll(Operation *op) {
    SmallVector<Value> results;
    Value result = op->getResult(0);
    for (int64_t example = 0; example < count; ++example) {
      auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value operand) {
            return varies(operand) ? b.take(getStacked(operand), 0, example)
                                   : getShared(operand);
          });
      results.push_back(b.reshape(b.recreate(op, operands, result.getType()),
                                  prepend(1, shapeOf(result))));
    }
    return b.concat(results, 0);
  }

  RankedTensorType getStackedType(Value value) const {
    return typeOf(value).clone(prepend(count, shapeOf(value)));
  }

  static bool keepsRows(Value input, Value result) {
    return rankOf(input) > 0 && shapeOf(input)[0] == shapeOf(result)[0];
  }

  Value build(ReshapeOp op) { return getFolded(op.getInput()); }

  Value build(TransposeOp op) {
    if (rankOf(op) > 0 && op.getDims()[0] == 0)
      return grow(op);
    return b.transpose(getStacked(op.getInput()),
                       prepend(0, shift(op.getDims())));
  }

  Value build(BroadcastOp op) {
    if (keepsRows(op.getInput(), op) && op.getDims()[0] == 0)
      return grow(op);
    return b.broadcast(getStacked(op.getInput()), prepend(count, shapeOf(op)),
                       prepend(0, shift(op.getDims())));
  }

  Value build(SliceOp op) {
    if (keepsRows(op.getInput(), op) && op.getStep()[0] == 1)
      return grow(op);
    return b.create<SliceOp>(getStackedType(op), getStacked(op.getInput()),
                             prepend(0, op.getStart()),
                             prepend(1, op.getStep()));
  }

  Value build(ResizeOp op) {
    if (op.getNumerators())
      return {};
    return growExcept(op, {}, !keepsRows(op.getInput(), op));
  }

  Value build(ReverseOp op) {
    return b.create<ReverseOp>(getStackedType(op), getStacked(op.getInput()),
                               shift(op.getDims()));
  }

  Value build(ConcatOp op) {
    if (op.getDim() > 0)
      return grow(op);
    return b.concat(
        llvm::map_to_vector(op.getInputs(),
                            [&](Value input) { return getStacked(input); }),
        1);
  }

  Value build(ReduceOp op) {
    if (rankOf(op) > 0 && !llvm::is_contained(op.getDims(), 0))
      return grow(op);
    return b.reduce(op.getKind(), getStacked(op.getInput()),
                    shift(op.getDims()));
  }

  Value build(GatherOp op) {
    int64_t dim = op.getDim();
    if (op.getAlong())
      return b.create<GatherOp>(getStackedType(op), getStacked(op.getInput()),
                                getStacked(op.getIndices()), dim + 1,
                                /*along=*/true);
    if (!varies(op.getIndices())) {
      if (dim > 0)
        return growExcept(op, &op.getIndicesMutable());
      return b.create<GatherOp>(getStackedType(op), getStacked(op.getInput()),
                                getShared(op.getIndices()), 1);
    }

    // The examples come to stand before the dimensions of the indices.
    Dims order = dimRange(0, rankOf(op) + 1);
    std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
    Value input = getShared(op.getInput()),
          indices = getStacked(op.getIndices());
    if (varies(op.getInput()))
      std::tie(input, indices) = joinTables(op, indices);
    Dims shape(shapeOf(op));
    shape.insert(shape.begin() + dim, count);
    return b.transpose(
        b.create<GatherOp>(typeOf(op).clone(shape), input, indices, dim),
        order);
  }

  Value build(ScatterOp op) {
    int64_t dim = op.getDim() + 1;
    Value updates = getStacked(op.getUpdates());
    Value indices = getShared(op.getIndices());
    if (op.hasIndexForEach())
      indices = getStacked(op.getIndices());
    else if (varies(op.getIndices()))
      indices =
          b.broadcast(getStacked(op.getIndices()), shapeOf(updates), {0, dim});
    return b.create<ScatterOp>(getStackedType(op), op.getKind(),
                               getStacked(op.getInput()), indices, updates,
                               dim);
  }

  /// The examples' inputs end to end, and indices into that.
  std::pair<Value, Value> joinTables(GatherOp op, Value indices) {
    int64_t dim = op.getDim(), extent = shapeOf(op.getInput())[dim];
    Dims order = dimRange(0, rankOf(op.getInput()) + 1);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + dim + 1);
    Dims shape(shapeOf(op.getInput()));
    shape[dim] *= count;
    Value input =
        b.reshape(b.transpose(getStacked(op.getInput()), order), shape);

    Value starts =
        b.iota(shapeOf(indices), prepend(extent, Dims(rankOf(indices) - 1, 0)));
    if (indices.getType() != starts.getType())
      indices = b.create<arith::ExtSIOp>(starts.getType(), indices);
    Value isInside = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, indices,
                                             b.constant(extent, indices));
    Value moved = b.create<arith::AddIOp>(indices, starts);
    return {input,
            b.create<arith::SelectOp>(isInside, moved, b.constant(-1, moved))};
  }

  template <typename OpTy>
  static bool normalisesRows(OpTy op) {
    return op.getKind() != NormKind::Group &&
           op.getCount() == rankOf(op.getInput());
  }

  Value build(MomentsOp op) { return growExcept(op, {}, normalisesRows(op)); }

  Value build(NormOp op) {
    SmallVector<OpOperand *> affine;
    for (const MutableOperandRange &range :
         {op.getWeightMutable(), op.getBiasMutable()})
      if (!range.empty())
        affine.push_back(&range[0]);
    return growExcept(op, affine, normalisesRows(op));
  }

  Value build(MatmulOp op) {
    if (rankOf(op.getRhs()) > 2)
      return grow(op);
    if (!varies(op.getRhs()))
      return growExcept(op, &op.getRhsMutable());
    int64_t rows = product(shapeOf(op).drop_back());
    Value lhs = b.reshape(getFolded(op.getLhs()),
                          {count, rows, shapeOf(op.getRhs())[0]});
    return b.create<MatmulOp>(
        typeOf(op).clone({count, rows, shapeOf(op).back()}), lhs,
        getStacked(op.getRhs()));
  }

  Value build(ConvOp op) {
    return growExcept(op, llvm::to_vector(llvm::make_pointer_range(
                              op->getOpOperands().drop_front())));
  }

  Value build(AttentionOp op) {
    if (op.getUpto() && varies(op.getUpto()))
      return {};
    SmallVector<Value> operands = getFolded(op.getOperands().take_front(3));
    if (Value mask = op.getMask()) {
      Dims shape = prepend(count, shapeOf(mask));
      bool isSame = !varies(mask) && shape[1] == 1;
      shape[1] = shapeOf(op)[0];
      Dims folded = prepend(count * shape[1], ArrayRef(shape).drop_front(2));
      operands.push_back(
          isSame ? getShared(mask)
                 : b.reshape(b.spread(getStacked(mask), shape), folded));
    }
    if (op.getUpto())
      operands.push_back(getShared(op.getUpto()));
    return grow(op, operands);
  }

  /// A sampling loop's runs are all full.
  Value build(PutRowsOp op) { return grow(op); }

  Value build(dist::ConstrainOp op) {
    ArrayRef<dist::SplitAttr> own = op.getLayout().getDims();
    bool isFolded = !own.empty() && own.front().getAxes().empty();
    return distribute(
        isFolded ? getFolded(op.getInput()) : getStacked(op.getInput()),
        own.drop_front(isFolded), op.getLayout().getRootAxes(), op.getOpen());
  }

  GraphBuilder &b;
  IRMapping &shared;
  ArrayRef<StringAttr> axes;
  int64_t groups, count;
  DenseMap<Value, Value> values;
};

/// Walks the blocks, and joins the batches in control flow.
class Vectoriser {
public:
  Vectoriser(GraphBuilder &b, ArrayRef<StringAttr> axes,
             ArrayRef<Batch> batches)
      : b(b), axes(axes) {
    for (const Batch &batch : batches)
      lanes.emplace_back(b, shared, axes, batch);
  }

  /// Each batch goes as far as it can before the next begins.
  LogicalResult visit(Block &block) {
    SmallVector<Operation *> pending;
    auto flush = [&] {
      for (Lane &lane : llvm::drop_begin(lanes))
        for (Operation *op : pending) {
          b.loc = op->getLoc();
          lane.visit(op);
        }
      pending.clear();
    };
    for (Operation &op : block.without_terminator()) {
      b.loc = op.getLoc();
      if (failed(checkAxes(&op)))
        return failure();
      if (!varies(&op)) {
        b.builder.clone(op, shared);
      } else if (op.getNumRegions() == 0) {
        lanes.front().visit(pending.emplace_back(&op));
      } else {
        flush();
        if (failed(visitControlFlow(&op)))
          return failure();
      }
    }
    flush();
    return success();
  }

  std::deque<Lane> lanes;

private:
  bool varies(Operation *root) {
    return root
        ->walk([&](Operation *op) {
          return WalkResult(
              success(llvm::none_of(op->getOperands(), [&](Value operand) {
                return lanes.front().varies(operand);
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
    for (Lane &lane : lanes)
      all.append(lane.getFolded(values));
    return all;
  }

  void bind(ValueRange values, ValueRange all) {
    for (auto [index, lane] : llvm::enumerate(lanes))
      for (auto [value, batch] :
           llvm::zip(values, all.drop_front(index * values.size())))
        lane.bind(value, batch);
  }

  /// All that a loop carries or a branch gives is taken to vary.
  LogicalResult visitControlFlow(Operation *op) {
    if (isa<TableOp>(op))
      return emitError(op->getLoc(),
                       "the examples of a map share their times "
                       "and their first step, but here they differ");
    SmallVector<Type> types;
    for (Lane &lane : lanes)
      for (Value result : op->getResults())
        types.push_back(lane.getFoldedType(result));
    Operation *copy = nullptr;
    auto loop = dyn_cast<LoopOp>(op);
    if (loop)
      copy = b.create<LoopOp>(types, shared.lookupOrDefault(loop.getTable()),
                              getFolded(loop.getInits()));
    else
      copy = b.create<IfOp>(types, ValueRange(), op->getAttrs());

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
};
} // namespace

LogicalResult suffuse::vectorise(GraphBuilder &b, Block &block,
                                 ArrayRef<StringAttr> axes,
                                 MutableArrayRef<Batch> batches) {
  Location loc = b.loc;
  auto distribute = [&](Lane &lane, Value stacked) {
    return axes.empty() ? stacked
                        : lane.distribute(stacked, {}, {}, /*isOpen=*/true);
  };

  Vectoriser vectoriser(b, axes, batches);
  for (auto [lane, batch] : llvm::zip(vectoriser.lanes, batches))
    for (auto [argument, stacked] :
         llvm::zip(block.getArguments(), batch.values))
      lane.bind(argument, distribute(lane, stacked));
  if (failed(vectoriser.visit(block)))
    return failure();
  b.loc = loc;
  for (auto [lane, batch] : llvm::zip(vectoriser.lanes, batches)) {
    batch.values.clear();
    for (Value yielded : block.getTerminator()->getOperands())
      batch.values.push_back(distribute(lane, lane.getStacked(yielded)));
  }
  return success();
}
