//===- AttendByScores.cpp - Attention as two matmuls ----------------------===//
//
// A fused kernel keeps each query's sums in registers. Deep heads, such as the
// one of a VAE, leave it too few, and they have so much arithmetic for each
// score that storing the scores costs little.
//
//===----------------------------------------------------------------------===//

#include "dialects/Plan/Plan.h"
#include "lib/Localise/PartialAttention.h"

using namespace suffuse;
using namespace suffuse::graph;

/// Enough for matmuls that fill a GPU.
static constexpr int64_t usualScores = 1 << 25;

/// A block that is at least as long as it is deep reads fewer bytes of keys
/// than it writes of scores.
static int64_t countQueriesOfBlock(AttentionOp op) {
  constexpr int64_t queriesOfTile = 128;
  ArrayRef<int64_t> shape = shapeOf(op.getQuery());
  int64_t scoresOfQuery = shape[0] * shape[1] * shapeOf(op.getKey())[2];
  int64_t most = std::max(usualScores / scoresOfQuery, shape[3]);
  return llvm::alignTo(countParts(shape[2], countParts(shape[2], most)),
                       queriesOfTile);
}

/// `count` of the queries from `first` on, unless all share one.
static Value takeQueries(GraphBuilder &b, Value value, int64_t dim,
                         int64_t first, int64_t count) {
  Dims start(rankOf(value)), shape(shapeOf(value));
  if (shape[dim] == 1)
    return value;
  start[dim] = first;
  shape[dim] = count;
  return b.slice(value, start, shape);
}

/// In f32. The heads that share a matrix of `rhs` are more rows for it.
static Value multiplyHeads(GraphBuilder &b, Value lhs, Value rhs) {
  Dims shape(shapeOf(lhs)), joined(shapeOf(lhs));
  joined[1] = shapeOf(rhs)[1];
  joined[2] *= shape[1] / joined[1];
  lhs = b.reshape(lhs, joined);
  shape[3] = joined[3] = shapeOf(rhs)[3];
  auto type = RankedTensorType::get(joined, b.builder.getF32Type());
  return b.reshape(b.create<MatmulOp>(type, lhs, rhs), shape);
}

static PartialAttention attendBlock(GraphBuilder &b, AttentionOp op,
                                    int64_t first, int64_t count) {
  constexpr int64_t keyDim = 3;
  Value scores =
      multiplyHeads(b, takeQueries(b, op.getQuery(), 2, first, count),
                    b.transpose(op.getKey(), {0, 1, 3, 2}));
  ArrayRef<int64_t> shape = shapeOf(scores);
  scores = b.mul(scores, b.constant(op.getScale().convertToDouble(), scores));
  if (Value mask = op.getMask())
    scores =
        b.add(scores,
              b.spread(b.widen(takeQueries(b, mask, 2, first, count)), shape));
  if (Value upto = op.getUpto()) {
    Value isLate = b.create<arith::CmpIOp>(
        arith::CmpIPredicate::sgt, b.iota(shape, {0, 0, 0, 1}),
        b.broadcast(takeQueries(b, upto, 0, first, count), shape, {2}));
    scores = replaceWhere(b, isLate, -INFINITY, scores);
  }
  Value largest = b.reduce(Reduction::Max, scores, keyDim);
  Value isBlind = isHidden(b, largest);
  Value origin = b.spread(replaceWhere(b, isBlind, 0, largest), shape);
  // They are divided only afterwards, or most would underflow in f16.
  Value weights = b.create<math::ExpOp>(b.sub(scores, origin));
  Value total = b.reduce(Reduction::Sum, weights, keyDim);
  Value sums = multiplyHeads(b, b.cast(weights, elementOf(op.getValue())),
                             op.getValue());
  Value divisor = b.spread(replaceWhere(b, isBlind, 1, total), shapeOf(sums));
  return {b.div(sums, divisor), b.create<math::LogOp>(total), largest};
}

PartialAttention suffuse::attendByScores(GraphBuilder &b, AttentionOp op) {
  int64_t queries = shapeOf(op.getQuery())[2], step = countQueriesOfBlock(op);
  SmallVector<Value> results, logSumExps, offsets;
  for (int64_t first = 0; first < queries; first += step) {
    PartialAttention block =
        attendBlock(b, op, first, std::min(step, queries - first));
    // Otherwise the join would wait for the wide sums of all blocks.
    Value result = b.cast(block.result, elementOf(op));
    results.push_back(b.create<plan::AliasOp>(result.getType(), result, 0));
    logSumExps.push_back(block.logSumExp);
    offsets.push_back(block.offset);
  }
  return {b.concat(results, 2), b.concat(logSumExps, 2), b.concat(offsets, 2)};
}
