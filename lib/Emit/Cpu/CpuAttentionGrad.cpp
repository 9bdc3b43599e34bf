//===- CpuAttentionGrad.cpp - Attention's gradients, a key in each lane ---===//
//
// A task has some blocks of keys of one head, and takes each past all queries.
// The block's own gradients stay in scratch memory. Those of the queries are
// added in place, to a copy that the task has to itself. So each score is
// computed once, in five products, and nothing depends on the threads.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/AttentionGrad.h"
#include "lib/Support/Limits.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace suffuse;

/// As in the forward kernel.
static constexpr int64_t tile = 6, queriesOfBlock = 8 * tile;

namespace {
class CpuAttentionGrad : AttentionGradEmitter {
public:
  CpuAttentionGrad(plan::AttentionGradOp op, Block &body, unsigned vectorBits)
      : AttentionGradEmitter(op, body), width(vectorBits / 32) {
    int64_t needed = llvm::PowerOf2Ceil(countParts(keys, width));
    widest = width * (vectorBits == 256 ? 2 : 4);
    lanes = std::min(widest, width * needed);
    paddedDepth = llvm::alignTo(depth, width);
    int64_t laneBytes = sizeof(float) * (3 * paddedDepth + 2 * valueDepth);
    while (lanes * laneBytes > kernelStackBytes * 3 / 4)
      lanes /= 2;
  }

  void emit() {
    keyColumns = allocate(depth * lanes);
    valueColumns = allocate(valueDepth * lanes);
    keySums = allocate(depth * lanes);
    valueSums = allocate(valueDepth * lanes);
    keyRows = allocate(lanes * paddedDepth);
    weights = allocate(queriesOfBlock * lanes);
    productGrads = allocate(queriesOfBlock * lanes);
    size_t first = op.getBuffers().size() - op.countWritten();
    int64_t parts = op.getBuffer(first).getDimSize(0) / batches;
    op.setTasks(batches * keyHeads * parts);

    forEachTask([&](Expr task) {
      Expr part = takeDigit(task, parts);
      Expr firstHead = takeDigit(task, keyHeads) * (heads / keyHeads);
      auto forEachHead = [&](function_ref<void(const Head &)> inside) {
        forEach(getInteger(heads / keyHeads), 1,
                [&](Expr i) { inside(getHead(task, firstHead + i, part)); });
      };
      forEachHead([&](const Head &head) { clear(head.queryGrad); });
      Head shared = getHead(task, firstHead, part);
      // Taking turns spreads causal work evenly.
      emitFor(part * lanes, getInteger(keys), parts * lanes, {},
              [&](Expr firstKey, const Exprs &) {
                loadKeys(shared, firstKey);
                forEachHead(
                    [&](const Head &head) { meetQueries(head, firstKey); });
                storeColumns(keySums, shared.keyGrad, firstKey);
                storeColumns(valueSums, shared.valueGrad, firstKey);
                return Exprs();
              });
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

  Expr countKeys(Expr firstKey) {
    return (getInteger(keys) - firstKey).apply<arith::MinSIOp>(lanes);
  }

  /// Cuts the depth into powers of two, and gives the start, the lanes and the
  /// elements that exist of each.
  void forEachPiece(function_ref<void(Expr, int64_t, int64_t)> inside) {
    int64_t first = llvm::alignDown(depth, widest);
    if (first > 0)
      forEach(getInteger(first), widest,
              [&](Expr d) { inside(d, widest, widest); });
    for (int64_t size = widest; first < depth; size /= 2) {
      if (paddedDepth - first < size)
        continue;
      inside(getInteger(first), size, std::min(size, depth - first));
      first += size;
    }
  }

  void clear(const Matrix &matrix) {
    forEach(getInteger(queries), 1, [&](Expr row) {
      forEachPiece([&](Expr d, int64_t size, int64_t count) {
        writeFirst(matrix.buffer, matrix.getOffset(row, d), getZeros(size),
                   getInteger(count));
      });
    });
  }

  void loadKeys(const Head &head, Expr firstKey) {
    Expr key = getRange(firstKey, lanes);
    for (auto [matrix, columns, sums] :
         {std::tuple(&head.key, keyColumns, keySums),
          std::tuple(&head.value, valueColumns, valueSums)})
      forEach(getInteger(matrix->columns), 1, [&](Expr d) {
        store(columns, d, spread(loadReal(*matrix, key, d), key));
        store(sums, d, getZeros(lanes));
      });
    forEach(countKeys(firstKey), 1, [&](Expr row) {
      forEachPiece([&](Expr d, int64_t size, int64_t count) {
        Expr from = head.key.getOffset(firstKey + row, d);
        Expr elements =
            readFirst(head.key.buffer, from, size, getInteger(count));
        write(keyRows, row * paddedDepth + d, elements);
      });
    });
  }

  void storeColumns(Value sums, const Matrix &matrix, Expr firstKey) {
    Expr key = getRange(firstKey, lanes);
    Value exists = isLess(key, keys).getValue(), base = toIndex(getInteger(0));
    forEach(getInteger(matrix.columns), 1, [&](Expr d) {
      Expr offsets = spread(matrix.getOffset(key, d), key);
      vector::ScatterOp::create(b, Type(), matrix.buffer, base,
                                offsets.getValue(), exists,
                                fetch(sums, d).getValue());
    });
  }

  void meetQueries(const Head &head, Expr firstKey) {
    forEach(getInteger(queries), queriesOfBlock, [&](Expr first) {
      Expr count =
          (getInteger(queries) - first).apply<arith::MinSIOp>(queriesOfBlock);
      auto meetBlock = [&] {
        forEach(count, tile, [&](Expr i) { weigh(head, firstKey, first, i); });
        addColumns(valueSums, weights, head.cotangent, first, count);
        addColumns(keySums, productGrads, head.query, first, count);
        addQueryGrads(head.queryGrad, countKeys(firstKey), first, count);
      };
      if (!hidesLateKeys())
        return meetBlock();
      Expr lastKey = emitFor(
          first, first + count, 1, {getInteger(-1)},
          [&](Expr query, const Exprs &last) {
            return Exprs{last[0].apply<arith::MaxSIOp>(getLastKey(query))};
          })[0];
      emitIf(lastKey.compare(arith::CmpIPredicate::sge, firstKey), meetBlock);
    });
  }

  /// For a tile of queries from `first + offset` on. Past the last it repeats.
  void weigh(const Head &head, Expr firstKey, Expr first, Expr offset) {
    Exprs rows;
    for (int64_t i = 0; i < tile; ++i)
      rows.push_back((first + offset + i).apply<arith::MinSIOp>(queries - 1));
    auto multiply = [&](const Matrix &matrix, Value columns) {
      Exprs starts;
      for (Expr row : rows) {
        starts.push_back(matrix.getOffset(row, getInteger(0)));
        prefetchRow(matrix, row + queriesOfBlock);
      }
      Exprs zeros(tile, getZeros(lanes));
      return multiplyTile(
          zeros, getInteger(matrix.columns),
          [&](Expr d) { return fetch(columns, d); },
          [&](int64_t i, Expr d) {
            return load(matrix.buffer, starts[i] + d * matrix.columnStride);
          });
    };
    for (auto [i, product] : llvm::enumerate(multiply(head.query, keyColumns)))
      store(weights, offset + i, product);
    Expr key = getRange(firstKey, lanes);
    forEach(getInteger(tile), 1, [&](Expr i) {
      Expr row = (first + offset + i).apply<arith::MinSIOp>(queries - 1);
      Expr place = offset + i;
      prefetchRow(head.queryGrad, row);
      store(weights, place, getWeight(head, fetch(weights, place), row, key));
    });
    for (auto [i, weightGrad] :
         llvm::enumerate(multiply(head.cotangent, valueColumns))) {
      Expr place = offset + i;
      store(productGrads, place,
            getProductGrad(head, fetch(weights, place), weightGrad, rows[i]));
    }
  }

  /// Adds to each column of the keys' sums its `factors` times a block of rows.
  void addColumns(Value sums, Value factors, const Matrix &matrix, Expr first,
                  Expr count) {
    auto addTile = [&](Expr d, int64_t size) {
      Expr start = matrix.getOffset(first, d);
      Exprs terms = multiplyTile(
          Exprs(size, getZeros(lanes)), count,
          [&](Expr j) { return fetch(factors, j); },
          [&](int64_t i, Expr j) {
            return load(matrix.buffer,
                        start + j * matrix.rowStride + i * matrix.columnStride);
          });
      for (auto [i, term] : llvm::enumerate(terms)) {
        Expr column = d + i;
        store(sums, column, fetch(sums, column) + term);
      }
    };
    int64_t rest = matrix.columns % tile;
    Expr whole = getInteger(matrix.columns - rest);
    forEach(whole, tile, [&](Expr d) { addTile(d, tile); });
    if (rest > 0)
      addTile(whole, rest);
  }

  /// Here the depth is along the lanes.
  void addQueryGrads(const Matrix &matrix, Expr keyCount, Expr first,
                     Expr count) {
    forEachPiece([&](Expr d, int64_t size, int64_t existing) {
      forEach(count, tile, [&](Expr offset) {
        Expr start = offset * lanes;
        Exprs terms = multiplyTile(
            Exprs(tile, getZeros(size)), keyCount,
            [&](Expr j) { return read(keyRows, j * paddedDepth + d, size); },
            [&](int64_t i, Expr j) {
              return load(productGrads, start + j + i * lanes);
            });
        for (auto [i, term] : llvm::enumerate(terms)) {
          Expr row = offset + i;
          emitIf(isLess(row, count), [&] {
            Expr at = matrix.getOffset(first + row, d),
                 own = getInteger(existing);
            writeFirst(matrix.buffer, at,
                       readFirst(matrix.buffer, at, size, own) + term, own);
          });
        }
      });
    });
  }

  /// The lanes of a register, of a register tile, and of a block of keys.
  int64_t width, widest, lanes, paddedDepth;
  /// A block of keys and of values by depth, and their gradients so far.
  Value keyColumns, valueColumns, keySums, valueSums;
  /// The same keys one after the other, and two numbers for each score.
  Value keyRows, weights, productGrads;
};
} // namespace

void suffuse::emitCpuAttentionGrad(plan::AttentionGradOp op, Block &body,
                                   unsigned vectorBits) {
  CpuAttentionGrad(op, body, vectorBits).emit();
}
