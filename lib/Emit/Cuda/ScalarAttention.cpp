//===- ScalarAttention.cpp - Attention without tensor cores ---------------===//
//
// This serves f32, which tensor cores would round, and rings that carry their
// state. A block's warps copy each block of keys and values to shared memory
// together, and their queries once. An operand that is too deep for it is read
// in place.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Cuda/WarpAttention.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;

static constexpr int64_t keysOfBlock = 32;
static constexpr int64_t maxWarps = 4;
static constexpr int64_t maxColumns = 128;
/// What a kernel may declare.
static constexpr int64_t maxSharedBytes = 48 << 10;

namespace {
class ScalarAttention : WarpAttention {
public:
  ScalarAttention(plan::AttentionOp op, Block &body,
                  ArrayRef<int64_t> alignments)
      : WarpAttention(op, body, alignments) {}

  void emit() {
    int64_t depth = op.getValueDepth();
    columns = llvm::alignTo(countParts(depth, countParts(depth, maxColumns)),
                            tileColumns);
    int64_t warps =
        std::min(maxWarps, countParts(op.getQuery().getDimSize(2), tileRows));
    Head head = divideWork(warps, /*tiles=*/1, columns);
    emitResults(head, emitKeys(head));
    gpu::ReturnOp::create(b);
  }

private:
  /// The part of a matrix from `row` and `column` on.
  struct Part {
    Matrix matrix;
    Expr row, column;
  };

  /// Shared memory for `rows` x `count` elements of `source`, if it has room.
  std::optional<Matrix> reserve(const Matrix &source, int64_t rows,
                                int64_t count) {
    // One access more in each row puts a warp's eight rows in different banks.
    int64_t size = getElementBytes(element), unit = accessBytes / size;
    int64_t stride = llvm::alignTo(count, 2 * unit) + unit;
    if (sharedBytes + rows * stride * size > maxSharedBytes)
      return std::nullopt;
    sharedBytes += rows * stride * size;
    auto function = cast<gpu::GPUFuncOp>(body.getParentOp());
    Value memory = function.addWorkgroupAttribution(
        MemRefType::get(
            rows * stride, getElementTypeOrSelf(source.buffer),
            MemRefLayoutAttrInterface(),
            b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)),
        b.getLoc());
    function.setWorkgroupAttributionAttr(
        function.getNumWorkgroupAttributions() - 1,
        LLVM::LLVMDialect::getAlignAttrName(),
        b.getI64IntegerAttr(accessBytes));
    return Matrix{memory, getInteger(0), rows, count, stride, 1, element};
  }

  Value loadRun(const Matrix &matrix, Expr offset, int64_t count) {
    return vector::LoadOp::create(
        b, VectorType::get(count, getElementTypeOrSelf(matrix.buffer)),
        matrix.buffer, toIndex(offset), /*nontemporal=*/false,
        llvm::Align(count * getElementBytes(element)));
  }

  /// Copies a part to `shared`, if there is any, in the widest accesses that
  /// are aligned. Returns where to read it after the next barrier.
  Part copyToShared(const Part &part, const std::optional<Matrix> &shared) {
    if (!shared)
      return part;
    const Matrix &source = part.matrix;
    int64_t size = getElementBytes(element);
    int64_t run = getRunLength(source);
    // LLVM may join the reads of a row's last elements into one whole access.
    Matrix padded = *shared;
    padded.columns = llvm::alignTo(padded.columns, accessBytes / size);
    int64_t runs = llvm::divideCeil(padded.columns, run);
    emitFor(thread, getInteger(shared->rows * runs), *op.getThreads(), {},
            [&](Expr row, const Exprs &) {
              Expr column = takeDigit(row, runs) * run;
              Expr from = (part.column + column)
                              .apply<arith::MinSIOp>(source.columns - run);
              Value elements =
                  loadRun(source, source.getOffset(part.row + row, from), run);
              // A copy of an infinity would make a NaN with its weight of zero.
              if (source.rows % shared->rows != 0)
                elements = arith::SelectOp::create(
                    b, isLess(part.row + row, source.rows).getValue(), elements,
                    arith::ConstantOp::create(
                        b, b.getZeroAttr(elements.getType())));
              vector::StoreOp::create(b, elements, shared->buffer,
                                      toIndex(padded.getOffset(row, column)),
                                      /*nontemporal=*/false,
                                      llvm::Align(run * size));
              return Exprs();
            });
    Expr zero = getInteger(0);
    return {*shared, zero, zero};
  }

  Expr loadElement(const Part &part, Expr row, Expr column) {
    Expr down = part.row + row;
    return loadReal(part.matrix, down, part.column + column);
  }

  /// The state is the results' elements, then the thread's share of each row's
  /// sum of weights, then each row's largest score.
  Exprs getFirstState(const Head &head, int64_t count) {
    Exprs state(count + 2, getReal(0));
    state.append(2, getReal(-formula::infinity));
    if (!head.state)
      return state;
    for (int64_t i = 0; i < count; ++i)
      state[i] =
          loadReal(*head.state, queries[getRow(i)], getColumn(firstColumn, i));
    for (int64_t row : {0, 1}) {
      Expr column = getInteger(head.value.columns);
      state[count + 2 + row] = loadReal(*head.state, queries[row], column);
      Expr total = loadReal(*head.state, queries[row], column + 1);
      state[count + row] = select(isLess(pair, 1), total, 0.0);
    }
    return state;
  }

  Exprs emitKeys(const Head &head) {
    Exprs lastKeys = {getLastKey(head, queries[0]),
                      getLastKey(head, queries[1])};
    int64_t count = columns / tileColumns * elementsOfTile;
    Exprs state = getFirstState(head, count);
    Expr end = getKeyEnd(head), zero = getInteger(0);
    auto sharedValues = reserve(head.value, keysOfBlock, columns);
    auto sharedKeys = reserve(head.key, keysOfBlock, head.key.columns);
    Part query =
        copyToShared({head.query, firstRow, zero},
                     reserve(head.query, rowsOfBlock, head.query.columns));
    return emitFor(
        getInteger(0), end, keysOfBlock, state, [&](Expr first, Exprs next) {
          MutableArrayRef<Expr> totals(&next[count], 2),
              largest(&next[count + 2], 2);
          gpu::BarrierOp::create(b);
          Part keys = copyToShared({head.key, first, zero}, sharedKeys);
          Part values =
              copyToShared({head.value, first, firstColumn}, sharedValues);
          gpu::BarrierOp::create(b);
          Exprs weights = multiplyKeys(query, keys);
          Exprs best(largest.begin(), largest.end());
          for (auto [i, score] : llvm::enumerate(weights)) {
            int64_t row = getRow(i);
            Expr key = getColumn(first, i);
            score = getScore(head, score, queries[row], key);
            if (op.getUpto() || head.key.rows % keysOfBlock != 0)
              score = hideBeyond(lastKeys[row], key, score);
            best[row] = getLarger(score, best[row]);
          }
          SmallVector<Rescale> steps;
          for (int64_t row : {0, 1}) {
            steps.push_back(rescale(largest[row],
                                    combineLanes(best[row], 0, 2, getLarger)));
            largest[row] = steps[row].largest;
            totals[row] = totals[row] * steps[row].factor;
          }
          for (auto [i, weight] : llvm::enumerate(weights)) {
            weight = exp(weight - steps[getRow(i)].origin);
            totals[getRow(i)] = totals[getRow(i)] + weight;
          }
          Exprs sums;
          for (int64_t i = 0; i < count; ++i)
            sums.push_back(next[i] * steps[getRow(i)].factor);
          llvm::copy(multiplyValues(values, weights, sums), next.begin());
          return next;
        });
  }

  void emitResults(const Head &head, ArrayRef<Expr> state) {
    auto write = [&](Expr row, Expr column, Expr isOwn, Expr value) {
      emitIf(isLess(row, head.output.rows) & isOwn, [&] {
        Value stored = toStored(head.output, value).getValue();
        memref::StoreOp::create(b, stored, head.output.buffer,
                                toIndex(head.output.getOffset(row, column)));
      });
    };
    int64_t depth = head.value.columns;
    Exprs normalisers;
    for (int64_t row : {0, 1}) {
      Expr total = combineLanes(state.end()[row - 4], 0, 2, std::plus());
      normalisers.push_back(op.isUnfinished() ? getReal(1)
                                              : getNormaliser(total));
      if (!op.isUnfinished())
        continue;
      Expr isFirst = isLess(firstColumn + pair, 1);
      write(queries[row], getInteger(depth), isFirst, state.end()[row - 2]);
      write(queries[row], getInteger(depth + 1), isFirst, total);
    }
    for (auto [i, sum] : llvm::enumerate(state.drop_back(4))) {
      Expr column = getColumn(firstColumn, i);
      Expr isOwn = isLess(column, depth);
      write(queries[getRow(i)], column, isOwn, sum * normalisers[getRow(i)]);
    }
  }

  /// The products of the warp's queries with a block of keys.
  Exprs multiplyKeys(const Part &query, const Part &keys) {
    Exprs zeros(keysOfBlock / tileColumns * elementsOfTile, getReal(0));
    Expr begin = getInteger(0), end = getInteger(keys.matrix.columns);
    return emitFor(begin, end, 1, zeros, [&](Expr d, Exprs products) {
      for (auto [i, product] : llvm::enumerate(products)) {
        Expr own = loadElement(query, ownRows[getRow(i)], d);
        product = fma(own, loadElement(keys, getColumn(begin, i), d), product);
      }
      return products;
    });
  }

  /// Adds the weighted values of a block of keys to `sums`. The four threads
  /// that share a row pass their weights round in turn.
  Exprs multiplyValues(const Part &values, const Exprs &weights,
                       const Exprs &sums) {
    Expr zero = getInteger(0);
    return emitFor(zero, getInteger(4), 1, sums, [&](Expr turn, Exprs next) {
      Expr source = (lane & ~3) + turn;
      for (auto [j, own] : llvm::enumerate(weights)) {
        Expr weight = shuffle(own, source, gpu::ShuffleMode::IDX);
        Expr key = (turn << 1) + (j / elementsOfTile * tileColumns + j % 2);
        for (auto [i, sum] : llvm::enumerate(next))
          if (getRow(i) == getRow(j))
            sum =
                fma(weight, loadElement(values, key, getColumn(zero, i)), sum);
      }
      return next;
    });
  }

  int64_t sharedBytes = 0;
  /// How many of the result this block computes.
  int64_t columns = 0;
};
} // namespace

void suffuse::emitScalarAttention(plan::AttentionOp op, Block &body,
                                  ArrayRef<int64_t> alignments) {
  ScalarAttention(op, body, alignments).emit();
}
