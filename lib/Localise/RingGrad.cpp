//===- RingGrad.cpp - The gradients of attention whose keys stay split ----===//
//
// In each turn a rank has the whole shard of another rank. It adds to its own
// queries' gradient, and sends its term of that shard's gradients straight to
// the owner. So twice the bytes of the forward ring travel, and no sum is
// rounded on its way.
//
//===----------------------------------------------------------------------===//

#include "dialects/Plan/Plan.h"
#include "lib/Localise/Ring.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;
using graph::AttentionGradOp;
using graph::GraphBuilder;

static constexpr int64_t keyDim = 2, maskKeyDim = 3;

namespace {
struct Turn {
  Partition shards;
  /// False where another rank, with the same queries, owns those keys.
  bool goesHome = true;
};
} // namespace

static SmallVector<Turn> listTurns(AttentionGradOp op,
                                   const dist::MeshInfo &mesh) {
  const Partition &home = mesh.resolve(op.getKey().getType()).dims[keyDim];
  const Partition &queries = mesh.resolve(op.getQuery().getType()).dims[2];
  Dims sizes = pick<int64_t>(mesh.getSizes(), home.axes);
  Dims strides = computeSuffixProduct(sizes);
  SmallVector<Turn> turns;
  for (int64_t number = 0; number < std::ssize(home.shards); ++number) {
    Dims steps = delinearize(number, strides);
    Turn &turn = turns.emplace_back(Turn{home});
    for (auto [axis, step] : llvm::zip(home.axes, steps))
      turn.goesHome &= step == 0 || llvm::is_contained(queries.axes, axis);
    for (auto [position, shard] : llvm::enumerate(turn.shards.shards)) {
      Dims owner = delinearize(position, strides);
      for (auto [index, step, size] : llvm::zip(owner, steps, sizes))
        index = (index + step) % size;
      shard = home.shards[linearize(owner, strides)];
    }
  }
  return turns;
}

SmallVector<Route> suffuse::getRingRoutes(AttentionGradOp op,
                                          const dist::MeshInfo &mesh) {
  SmallVector<Route> routes;
  auto add = [&](Value whole, const Turn &from, const Turn &to, Type element,
                 StringRef reason) {
    dist::Layout source = mesh.resolve(whole.getType()), target = source;
    source.dims[keyDim] = from.shards;
    target.dims[keyDim] = to.shards;
    routes.push_back({dist::ExchangeKind::Ring, reason,
                      mesh.getType(source, element),
                      mesh.getType(target, element)});
  };
  SmallVector<Turn> turns = listTurns(op, mesh);
  for (auto [last, turn] : llvm::zip(turns, llvm::drop_begin(turns))) {
    for (Value whole : {op.getKey(), op.getValue()})
      add(whole, last, turn, elementOf(whole),
          "graph.attention_grad passes its keys and values round");
    for (int64_t index : llvm::seq(1, turn.goesHome ? 3 : 1))
      add(op.getOperand(index), turn, turns.front(),
          elementOf(op.getResult(index)),
          "graph.attention_grad sends the gradients of its keys and values "
          "home");
  }
  return routes;
}

namespace {
class RingBuilder {
public:
  RingBuilder(GraphBuilder &b, RankView &view, AttentionGradOp op,
              ArrayRef<Value> operands)
      : b(b), view(view), op(op), operands(operands) {}

  SmallVector<Value> build(ArrayRef<Route> routes) {
    SmallVector<Value> totals(3);
    for (auto [number, turn] : llvm::enumerate(listTurns(op, view.mesh))) {
      for (int64_t index : llvm::seq(1, number > 0 ? 3 : 1))
        operands[index] =
            buildExchange(b, view, routes.consume_front(), operands[index]);
      int64_t position = view.mesh.getPosition(view.rank, turn.shards.axes);
      SmallVector<Value> terms = buildTerms(turn.shards.shards[position]);
      for (auto [index, term, total] : llvm::enumerate(terms, totals)) {
        if (index > 0 && !turn.goesHome)
          break;
        if (index > 0 && number > 0)
          term = buildExchange(b, view, routes.consume_front(), term);
        if (term)
          total = total ? accumulate(total, term) : b.widen(term);
      }
    }
    for (auto [total, result] : llvm::zip(totals, op.getResults()))
      if (total)
        total = b.cast(total, elementOf(result));
    return totals;
  }

private:
  /// It is stored, or all turns' terms would wait in memory for one kernel.
  Value accumulate(Value total, Value term) {
    Value sum = b.add(total, b.widen(term));
    return b.create<plan::AliasOp>(sum.getType(), sum, 0);
  }

  SmallVector<Value> buildTerms(const Shard &keys) {
    if (!operands[1])
      return SmallVector<Value>(3);
    SmallVector<Type> types;
    for (int64_t index : {1, 2})
      types.push_back(
          typeOf(operands[index]).clone(elementOf(op.getResult(index))));
    if (!operands[0]) {
      Value ofKeys =
          b.create<arith::ConstantOp>(b.builder.getZeroAttr(types[0]));
      return {Value(), ofKeys,
              b.create<arith::ConstantOp>(b.builder.getZeroAttr(types[1]))};
    }
    types.insert(types.begin(),
                 typeOf(operands[0]).clone(b.builder.getF32Type()));
    SmallVector<Value> own(operands);
    if (op.getMask() && shapeOf(op.getMask())[maskKeyDim] > 1)
      takeColumns(own[op.getMaskMutable()[0].getOperandNumber()], keys);
    if (op.getUpto())
      countSeen(own[op.getUptoMutable()[0].getOperandNumber()], keys);
    return b.recreateAll(op, own, types)->getResults();
  }

  Value getBegin(Interval segment, ArrayRef<int64_t> shape) {
    return b.spread(view.buildRankValue(b, segment.begin), shape);
  }

  void takeColumns(Value &mask, const Shard &keys) {
    SmallVector<Value> indices;
    for (Interval segment : keys) {
      Value begin = getBegin(segment, segment.size());
      indices.push_back(
          b.create<arith::AddIOp>(b.iota(segment.size(), 1), begin));
    }
    Dims shape(shapeOf(mask));
    shape[maskKeyDim] = sizeOf(keys);
    mask = b.create<graph::GatherOp>(typeOf(mask).clone(shape), mask,
                                     b.concat(indices, 0), maskKeyDim);
  }

  /// From the last of all keys that each query sees, to the last of these.
  void countSeen(Value &upto, const Shard &keys) {
    auto clamp = [&](Value x, int64_t low, int64_t high) -> Value {
      x = b.create<arith::MaxSIOp>(x, b.constant(low, x));
      return b.create<arith::MinSIOp>(x, b.constant(high, x));
    };
    Value last = b.constant(-1, upto);
    Value end = b.create<arith::SubIOp>(
        clamp(upto, -1, shapeOf(op.getKey())[keyDim]), last);
    for (Interval segment : keys) {
      Value seen =
          b.create<arith::SubIOp>(end, getBegin(segment, shapeOf(end)));
      last = b.create<arith::AddIOp>(last, clamp(seen, 0, segment.size()));
    }
    upto = last;
  }

  GraphBuilder &b;
  RankView &view;
  AttentionGradOp op;
  /// With the keys and the values of the current turn.
  SmallVector<Value> operands;
};
} // namespace

SmallVector<Value> suffuse::buildRing(GraphBuilder &b, RankView &view,
                                      AttentionGradOp op,
                                      ArrayRef<Route> routes,
                                      ArrayRef<Value> operands) {
  return RingBuilder(b, view, op, operands).build(routes);
}
