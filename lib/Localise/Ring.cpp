//===- Ring.cpp - Attention whose keys stay split -------------------------===//
//
// Each rank meets the keys a block at a time, starting at its own shard and
// wrapping round the end. All ranks' blocks of one turn have the same size,
// also where the shards do not, so that they can share their code. With even
// shards a rank's next block is its neighbour's last, and comes from there.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/Ring.h"
#include "dialects/Dist/Transfer.h"

using namespace suffuse;
using graph::GraphBuilder;

static constexpr int64_t keyDim = 2, maskKeyDim = 3;

/// The `turn`, in indices counted from each shard's start.
static Partition getBlocks(const Partition &shards, Interval turn,
                           int64_t extent) {
  Partition blocks{shards.axes};
  for (const Shard &own : shards.shards) {
    int64_t begin =
        ((own.empty() ? 0 : own.front().begin) + turn.begin) % extent;
    int64_t end = begin + turn.size();
    Shard &block = blocks.shards.emplace_back();
    extend(block, {0, end - extent});
    extend(block, {begin, std::min(end, extent)});
  }
  return blocks;
}

SmallVector<Route> suffuse::getRingRoutes(graph::AttentionOp op,
                                          const dist::MeshInfo &mesh) {
  const Partition &shards = mesh.resolve(op.getKey().getType()).dims[keyDim];
  SmallVector<Route> routes;
  if (shards.shards.size() == 1)
    return routes;
  int64_t extent = shapeOf(op.getKey())[keyDim];
  int64_t turns = dist::countRingTurns(std::ssize(shards.shards), extent);
  Partition last = shards;
  for (const Shard &turn : chunk(extent, turns)) {
    if (turn.empty())
      break;
    Partition blocks = getBlocks(shards, turn.front(), extent);
    bool isPassedOn = dist::tiles(last, extent) && dist::tiles(blocks, extent);
    for (Value whole : {op.getKey(), op.getValue()}) {
      dist::Layout from = mesh.resolve(whole.getType()), to = from;
      if (isPassedOn)
        from.dims[keyDim] = last;
      to.dims[keyDim] = blocks;
      routes.push_back({isLocal(mesh, from, to) ? dist::ExchangeKind::LocalSlice
                                                : dist::ExchangeKind::Ring,
                        "graph.attention passes its keys and values round",
                        mesh.getType(from, elementOf(whole)),
                        mesh.getType(to, elementOf(whole))});
    }
    last = blocks;
  }
  return routes;
}

namespace {
/// Where a rank's block lies among all keys: `wrapped` of them from 0 on, and
/// the rest from `begin` on.
struct KeyBlock {
  KeyBlock(GraphBuilder &b, RankView &view, const Shard &shard)
      : b(b), size(sizeOf(shard)),
        wrapped(view.buildRankValue(b, size - shard.back().size())),
        begin(view.buildRankValue(b, shard.back().begin)) {}

  Value getIndices() const {
    Value place = b.iota(size, 1), first = b.spread(wrapped, size);
    Value later = b.create<arith::AddIOp>(b.create<arith::SubIOp>(place, first),
                                          b.spread(begin, size));
    return b.create<arith::SelectOp>(
        b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, place, first), place,
        later);
  }

  /// The last key of the block that each query sees, or -1.
  Value getLastKeys(Value upto, int64_t extent) const {
    auto clamp = [&](Value x, Value low, Value high) -> Value {
      return b.create<arith::MinSIOp>(b.create<arith::MaxSIOp>(x, low), high);
    };
    auto sub = [&](Value x, Value y) { return b.create<arith::SubIOp>(x, y); };
    Value none = b.constant(-1, upto), zero = b.constant(0, upto);
    Value end = sub(clamp(upto, none, b.constant(extent - 1, upto)), none);
    Value first = b.spread(wrapped, shapeOf(upto));
    Value later = clamp(sub(end, b.spread(begin, shapeOf(upto))), zero,
                        sub(b.constant(size, upto), first));
    return b.create<arith::AddIOp>(
        b.create<arith::AddIOp>(clamp(end, zero, first), later), none);
  }

  GraphBuilder &b;
  int64_t size;
  Value wrapped, begin;
};
} // namespace

Value suffuse::buildRing(GraphBuilder &b, RankView &view, graph::AttentionOp op,
                         ArrayRef<Route> routes, ArrayRef<Value> operands) {
  auto getLocal = [&](const MutableOperandRange &range) {
    return range.empty() ? Value() : operands[range[0].getOperandNumber()];
  };
  Value state;
  std::array<Value, 2> blocks;
  for (size_t turn = 0; turn < routes.size(); turn += 2) {
    for (auto [index, block] : llvm::enumerate(blocks)) {
      const Route &route = routes[turn + index];
      bool isOwn = route.from == op.getOperand(1 + index).getType();
      block =
          buildExchange(b, view, route, isOwn ? operands[1 + index] : block);
    }
    if (!view.holds(op.getType()))
      continue;

    Value mask = getLocal(op.getMaskMutable());
    Value upto = getLocal(op.getUptoMutable());
    if (mask || upto) {
      KeyBlock block(b, view,
                     view.mesh.resolve(routes[turn].to)
                         .getShard(view.mesh, view.rank, keyDim));
      if (mask && shapeOf(mask)[maskKeyDim] > 1) {
        Dims shape(shapeOf(mask));
        shape[maskKeyDim] = block.size;
        mask = b.create<graph::GatherOp>(typeOf(mask).clone(shape), mask,
                                         block.getIndices(), maskKeyDim);
      }
      if (upto)
        upto = block.getLastKeys(upto, shapeOf(op.getKey())[keyDim]);
    }

    RankedTensorType type = view.getType(op.getType());
    bool isUnfinished = op.getUnfinished() || turn + 2 < routes.size();
    if (isUnfinished && !op.getUnfinished()) {
      Dims shape(type.getShape());
      shape.back() += 2;
      type = RankedTensorType::get(shape, b.builder.getF32Type());
    }
    state = b.create<graph::AttentionOp>(type, operands[0], blocks[0],
                                         blocks[1], mask, upto, state,
                                         isUnfinished, op.getScale());
  }
  return state;
}
