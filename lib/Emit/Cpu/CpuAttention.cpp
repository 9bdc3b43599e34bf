//===- CpuAttention.cpp - Attention with a query in each lane -------------===//
//
// A task is one block of queries of one head. With queries along the lanes, the
// softmax needs no work across lanes, and keys and values are read one number
// at a time, where they lie. Both products are then the same register tile: a
// few vectors of queries times six broadcast numbers.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Attention.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace suffuse;

/// With four vectors of queries this takes 24 of 32 registers, and with two, 12
/// of 16.
static constexpr int64_t tile = 6;
/// The scores and the values of a block stay in the first-level cache.
static constexpr int64_t keysOfBlock = 8 * tile;

namespace {
class CpuAttention : AttentionEmitter {
public:
  CpuAttention(plan::AttentionOp op, Block &body, unsigned vectorBits)
      : AttentionEmitter(op, body) {
    int64_t width = vectorBits / 32;
    int64_t needed = llvm::PowerOf2Ceil(
        llvm::divideCeil(op.getQuery().getDimSize(2), width));
    lanes = width * std::min<int64_t>(vectorBits == 256 ? 2 : 4, needed);
  }

  void emit() {
    queries = allocate(op.getQuery().getDimSize(3));
    weights = allocate(keysOfBlock);
    sums = allocate(llvm::alignTo(op.getValueDepth(), tile));
    int64_t blocks = llvm::divideCeil(op.getQuery().getDimSize(2), lanes);
    op.setTasks(getHeadCount() * blocks);

    auto getBound = [&](int64_t fromEnd) {
      return wrap(body.getArguments().end()[-fromEnd])
          .cast<arith::IndexCastOp>(b.getI64Type());
    };
    Expr begin = getBound(2);
    emitFor(begin, getBound(1), 1, {}, [&](Expr task, const Exprs &) {
      Expr first = takeDigit(task, blocks) * lanes;
      Expr steps = wrap(
          arith::ConstantOp::create(b, b.getI64VectorAttr(dimRange(0, lanes))));
      emitTask(getHead(task), steps + spread(first, steps));
      return Exprs();
    });
    func::ReturnOp::create(b);
  }

private:
  /// Stack memory for `count` vectors of queries.
  Value allocate(int64_t count) {
    return memref::AllocaOp::create(
        b, MemRefType::get(count, VectorType::get(lanes, b.getF32Type())));
  }

  void store(Value scratch, Expr index, Expr value) {
    memref::StoreOp::create(b, value.getValue(), scratch, toIndex(index));
  }

  void forEach(Expr end, int64_t step, function_ref<void(Expr)> inside) {
    emitFor(getInteger(0), end, step, {}, [&](Expr index, const Exprs &) {
      inside(index);
      return Exprs();
    });
  }

  void emitTask(const Head &head, Expr query) {
    Expr zero = spread(getReal(0), query);
    forEach(getInteger(head.query.columns), 1, [&](Expr d) {
      store(queries, d, spread(loadReal(head.query, query, d), query));
    });
    auto resume = [&](Expr column, double otherwise) {
      return head.state ? spread(loadReal(*head.state, query, column), query)
                        : zero.materialize(otherwise);
    };
    int64_t depth = head.value.columns;
    forEach(getInteger(llvm::alignTo(depth, tile)), 1,
            [&](Expr d) { store(sums, d, resume(d, 0)); });

    Expr lastKey = getLastKey(head, query);
    Expr end = wrap(vector::ReductionOp::create(b, vector::CombiningKind::MAXSI,
                                                lastKey.getValue())) +
               1;
    Exprs state = {resume(getInteger(depth), -formula::infinity)};
    state.push_back(resume(getInteger(depth + 1), 0));
    state = emitFor(
        getInteger(0), end, keysOfBlock, state,
        [&](Expr first, const Exprs &current) {
          Expr count = (end - first).apply<arith::MinSIOp>(keysOfBlock);
          multiplyKeys(head, first, count, zero);
          Expr largest = emitFor(getInteger(0), count, 1, {current[0]},
                                 [&](Expr j, const Exprs &best) {
                                   Expr product = load(weights, j);
                                   Expr score = getScore(head, product, query,
                                                         first + j, lastKey);
                                   store(weights, j, score);
                                   return Exprs{getLarger(score, best[0])};
                                 })[0];
          Rescale step = rescale(current[0], largest);
          Expr total = emitFor(
              getInteger(0), count, 1, {zero}, [&](Expr j, const Exprs &sum) {
                Expr weight = exp(load(weights, j) - step.origin);
                store(weights, j, weight);
                return Exprs{sum[0] + weight};
              })[0];
          multiplyValues(head, first, count, step.factor);
          return Exprs{largest, fma(current[1], step.factor, total)};
        });

    Value exists = isLess(query, head.query.rows).getValue();
    Value base = toIndex(getInteger(0));
    auto write = [&](Expr column, Expr value) {
      Expr offsets = spread(head.output.getOffset(query, column), query);
      vector::ScatterOp::create(b, Type(), head.output.buffer, base,
                                offsets.getValue(), exists, value.getValue());
    };
    Expr normaliser =
        op.isUnfinished() ? zero.materialize(1.0) : getNormaliser(state[1]);
    forEach(getInteger(depth), 1,
            [&](Expr d) { write(d, load(sums, d) * normaliser); });
    if (op.isUnfinished())
      for (int64_t i : {0, 1})
        write(getInteger(depth + i), state[i]);
  }

  /// For each i of the tile, start[i] + the sum over k of vectors[k] *
  /// number(i, k).
  Exprs multiply(const Exprs &start, Value vectors, Expr count,
                 function_ref<Expr(int64_t, Expr)> number) {
    return emitFor(getInteger(0), count, 1, start, [&](Expr k, Exprs totals) {
      Expr vector = load(vectors, k);
      for (auto [i, total] : llvm::enumerate(totals))
        total = fma(vector, spread(number(i, k), vector), total);
      return totals;
    });
  }

  void multiplyKeys(const Head &head, Expr first, Expr count, Expr zero) {
    const Matrix &key = head.key;
    forEach(count, tile, [&](Expr j) {
      Exprs rows;
      for (int64_t i = 0; i < tile; ++i) {
        Expr row = first + j + i;
        rows.push_back(key.getOffset(row, getInteger(0)));
      }
      Exprs products =
          multiply(Exprs(tile, zero), queries, getInteger(key.columns),
                   [&](int64_t i, Expr d) {
                     return load(key.buffer, rows[i] + d * key.columnStride);
                   });
      for (auto [i, product] : llvm::enumerate(products))
        store(weights, j + i, product);
    });
  }

  void multiplyValues(const Head &head, Expr first, Expr count, Expr factor) {
    const Matrix &value = head.value;
    forEach(getInteger(value.columns), tile, [&](Expr d) {
      Exprs columns, before;
      for (int64_t i = 0; i < tile; ++i) {
        columns.push_back(value.getOffset(first, d + i));
        before.push_back(load(sums, d + i) * factor);
      }
      Exprs after = multiply(before, weights, count, [&](int64_t i, Expr j) {
        return load(value.buffer, columns[i] + j * value.rowStride);
      });
      for (auto [i, sum] : llvm::enumerate(after))
        store(sums, d + i, sum);
    });
  }

  int64_t lanes;
  /// The queries by depth, a block's weights by key, and the results by depth.
  Value queries, weights, sums;
};
} // namespace

void suffuse::emitCpuAttention(plan::AttentionOp op, Block &body,
                               unsigned vectorBits) {
  CpuAttention(op, body, vectorBits).emit();
}
