//===- CpuAttention.cpp - Attention with a query in each lane -------------===//
//
// A task is one block of queries of one head. With queries along the lanes, the
// softmax needs no work across lanes, and keys and values are read one number
// at a time, where they lie. Both products are then the same register tile: a
// few vectors of queries times six broadcast numbers.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Attention.h"
#include "lib/Support/Limits.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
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
      : AttentionEmitter(op, body), width(vectorBits / 32) {
    int64_t needed = llvm::PowerOf2Ceil(
        llvm::divideCeil(op.getQuery().getDimSize(2), width));
    lanes = width * std::min<int64_t>(vectorBits == 256 ? 2 : 4, needed);
    // A block's queries and results are on the stack.
    int64_t laneBytes =
        sizeof(float) * (op.getQuery().getDimSize(3) + op.getValueDepth());
    while (lanes > width && lanes * laneBytes > kernelStackBytes / 2)
      lanes /= 2;
  }

  void emit() {
    queries = allocate(op.getQuery().getDimSize(3) * lanes);
    weights = allocate(keysOfBlock * lanes);
    sums = allocate(op.getValueDepth() * lanes);
    int64_t blocks = llvm::divideCeil(op.getQuery().getDimSize(2), lanes);
    op.setTasks(getHeadCount() * blocks);

    forEachTask([&](Expr task) {
      Expr first = takeDigit(task, blocks) * lanes;
      Expr query = getRange(first, lanes);
      emitTask(getHead(task), first, query);
    });
    func::ReturnOp::create(b);
  }

private:
  Expr fetch(Value scratch, Expr index) {
    return read(scratch, index * lanes, lanes);
  }

  void store(Value scratch, Expr index, Expr value) {
    write(scratch, index * lanes, value);
  }

  /// Calls `inside` with where the rows of each square of a block of `matrix`
  /// lie, and where its columns lie in scratch memory. Returns the columns that
  /// whole squares cover. Past the last query, rows and lanes both repeat it.
  Expr forEachSquare(const Matrix &matrix, Expr first, int64_t columns,
                     function_ref<void(const Exprs &, const Exprs &)> inside) {
    Expr covered = getInteger(llvm::alignDown(columns, width));
    if (columns < width)
      return covered;
    forEach(getInteger(lanes), width, [&](Expr lane) {
      forEach(covered, width, [&](Expr d) {
        Exprs rows, transposed;
        for (int64_t i = 0; i < width; ++i) {
          rows.push_back(matrix.getOffset(first + lane + i, d));
          transposed.push_back((d + i) * lanes + lane);
        }
        inside(rows, transposed);
      });
    });
    return covered;
  }

  void transposeSquare(Value source, const Exprs &from, Value target,
                       const Exprs &to) {
    Exprs square;
    for (Expr offset : from)
      square.push_back(read(source, offset, width));
    square = transpose(square);
    for (auto [offset, vector] : llvm::zip(to, square))
      write(target, offset, vector);
  }

  void forEachFrom(Expr begin, int64_t end, function_ref<void(Expr)> inside) {
    forEach(getInteger(end) - begin, 1, [&](Expr i) { inside(begin + i); });
  }

  void emitTask(const Head &head, Expr firstQuery, Expr query) {
    Expr zero = spread(getReal(0), query);
    Expr loaded = forEachSquare(head.query, firstQuery, head.query.columns,
                                [&](const Exprs &rows, const Exprs &columns) {
                                  transposeSquare(head.query.buffer, rows,
                                                  queries, columns);
                                });
    forEachFrom(loaded, head.query.columns, [&](Expr d) {
      store(queries, d, spread(loadReal(head.query, query, d), query));
    });
    auto resume = [&](Expr column, double otherwise) {
      return head.state ? spread(loadReal(*head.state, query, column), query)
                        : zero.materialize(otherwise);
    };
    int64_t depth = head.value.columns;
    forEach(getInteger(depth), 1,
            [&](Expr d) { store(sums, d, resume(d, 0)); });

    Expr lastKey = getLastKey(head, query);
    Expr end = getInteger(head.key.rows);
    if (maySkipHiddenKeys(op))
      end = wrap(vector::ReductionOp::create(b, vector::CombiningKind::MAXSI,
                                             lastKey.getValue())) +
            1;
    Exprs state = {resume(getInteger(depth), -formula::infinity)};
    state.push_back(resume(getInteger(depth + 1), 0));
    state = emitFor(
        getInteger(0), end, keysOfBlock, state,
        [&](Expr first, const Exprs &current) {
          Expr count = (end - first).apply<arith::MinSIOp>(keysOfBlock);
          Expr largest =
              scoreKeys(head, query, lastKey, first, count, current[0]);
          Rescale step = rescale(current[0], largest);
          Expr total = emitFor(
              getInteger(0), count, 1, {zero}, [&](Expr j, const Exprs &sum) {
                prefetchRow(head.key, first + j + keysOfBlock);
                prefetchRow(head.value, first + j + keysOfBlock);
                Expr weight = exp(fetch(weights, j) - step.origin);
                store(weights, j, weight);
                return Exprs{sum[0] + weight};
              })[0];
          multiplyValues(head, first, count, step.factor);
          return Exprs{largest, fma(current[1], step.factor, total)};
        });

    Value exists = isLess(query, head.query.rows).getValue();
    Value base = toIndex(getInteger(0));
    auto scatter = [&](Expr column, Expr value) {
      Expr offsets = spread(head.output.getOffset(query, column), query);
      vector::ScatterOp::create(b, Type(), head.output.buffer, base,
                                offsets.getValue(), exists, value.getValue());
    };
    Expr normaliser =
        op.isUnfinished() ? zero.materialize(1.0) : getNormaliser(state[1]);
    forEach(getInteger(depth), 1,
            [&](Expr d) { store(sums, d, fetch(sums, d) * normaliser); });
    Expr written = forEachSquare(head.output, firstQuery, depth,
                                 [&](const Exprs &rows, const Exprs &columns) {
                                   transposeSquare(sums, columns,
                                                   head.output.buffer, rows);
                                 });
    forEachFrom(written, depth, [&](Expr d) { scatter(d, fetch(sums, d)); });
    if (op.isUnfinished())
      for (int64_t i : {0, 1})
        scatter(getInteger(depth + i), state[i]);
  }

  /// Leaves a block's scores in `weights`, and returns the largest so far. Past
  /// the block's end, a tile has only repeated or hidden keys.
  Expr scoreKeys(const Head &head, Expr query, Expr lastKey, Expr first,
                 Expr count, Expr largest) {
    const Matrix &key = head.key;
    Exprs zeros(tile, largest.materialize(0.0));
    auto scoreTile = [&](Expr j, Exprs best) {
      Exprs indices, rows;
      for (int64_t i = 0; i < tile; ++i) {
        indices.push_back((first + j + i).apply<arith::MinSIOp>(key.rows - 1));
        rows.push_back(key.getOffset(indices[i], getInteger(0)));
      }
      Exprs products = multiplyTile(
          zeros, getInteger(key.columns),
          [&](Expr d) { return fetch(queries, d); },
          [&](int64_t i, Expr d) {
            return load(key.buffer, rows[i] + d * key.columnStride);
          });
      for (auto [i, product] : llvm::enumerate(products)) {
        Expr score = getScore(head, product, query, indices[i]);
        if (op.getUpto())
          score = hideBeyond(lastKey, indices[i], score);
        store(weights, j + i, score);
        best[0] = getLarger(score, best[0]);
      }
      return best;
    };
    return emitFor(getInteger(0), count, tile, {largest}, scoreTile)[0];
  }

  void multiplyValues(const Head &head, Expr first, Expr count, Expr factor) {
    const Matrix &value = head.value;
    auto multiplyColumns = [&](Expr d, int64_t width) {
      Expr start = value.getOffset(first, d);
      Exprs before;
      for (int64_t i = 0; i < width; ++i)
        before.push_back(fetch(sums, d + i) * factor);
      Exprs after = multiplyTile(
          before, count, [&](Expr j) { return fetch(weights, j); },
          [&](int64_t i, Expr j) {
            return load(value.buffer,
                        start + j * value.rowStride + i * value.columnStride);
          });
      for (auto [i, sum] : llvm::enumerate(after))
        store(sums, d + i, sum);
    };
    int64_t rest = value.columns % tile;
    Expr whole = getInteger(value.columns - rest);
    forEach(whole, tile, [&](Expr d) { multiplyColumns(d, tile); });
    if (rest > 0)
      multiplyColumns(whole, rest);
  }

  /// The lanes of a register, and of a block of queries.
  int64_t width, lanes;
  /// The queries by depth, a block's weights by key, and the results by depth.
  Value queries, weights, sums;
};
} // namespace

void suffuse::emitCpuAttention(plan::AttentionOp op, Block &body,
                               unsigned vectorBits) {
  CpuAttention(op, body, vectorBits).emit();
}
