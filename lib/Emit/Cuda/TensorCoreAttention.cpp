//===- TensorCoreAttention.cpp - Attention in bf16 and f16 ----------------===//
//
// This is the design of Dao's FlashAttention-2 (2023), for what cuDNN does not
// take. A block keeps its queries in shared memory. The values arrive there
// while the scores are computed, and the next keys while the values are summed.
// A warp has up to 32 queries, so that each `ldmatrix` serves four products.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Cuda/TensorCores.h"
#include "lib/Emit/Cuda/ThreadCode.h"
#include "lib/Emit/Cuda/WarpAttention.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace suffuse;

static constexpr int64_t tileDepth = TensorCores::tileDepth;
static constexpr int64_t elementBytes = 2;

namespace {
/// A block of a matrix in shared memory, filled up with zeros.
struct SharedTile {
  int64_t start = 0, rows = 0, columns = 0;

  /// One access more in each row puts eight rows in different banks.
  int64_t getStride() const { return columns + accessBytes / elementBytes; }
  int64_t getEnd() const { return start + rows * getStride(); }
};

struct Tiling {
  Tiling(plan::AttentionOp op, ArrayRef<int64_t> alignments) {
    // A thread has registers for 128 sums of the results.
    constexpr int64_t maxColumns = plan::AttendOp::maxDepth;
    constexpr int64_t maxWarps = 4, maxKeys = 64;
    int64_t queryCount = op.getQuery().getDimSize(2);
    int64_t depth = llvm::alignTo(op.getQuery().getDimSize(3), tileDepth);
    int64_t valueDepth = op.getValueDepth();
    int64_t columns = llvm::alignTo(valueDepth, tileDepth);
    bool isShallow = std::max(depth, columns) <= maxColumns / 2;
    // Narrow copies need many addresses.
    bool copiesWide =
        std::gcd(op.getQuery().getDimSize(3), valueDepth) % 4 == 0 &&
        *llvm::min_element(alignments.take_front(3)) >= 4 * elementBytes;
    tiles =
        isShallow && copiesWide && queryCount > maxWarps * tileDepth ? 2 : 1;
    warps = std::min<int64_t>(maxWarps, llvm::PowerOf2Ceil(countParts(
                                            queryCount, tiles * tileDepth)));
    // The blocks of keys decide how sums are rounded.
    bool isTight = (graph::isExact(op) ? 2 : tiles) * columns > maxColumns / 2;
    int64_t count =
        std::min<int64_t>(isTight ? maxKeys / 2 : maxKeys,
                          llvm::alignTo(op.getKey().getDimSize(2), tileDepth));
    // At most 83 KiB, of the 99 that every GPU since sm_80 can give a block.
    queries = {0, warps * tiles * tileDepth, depth};
    keys = {queries.getEnd(), count, depth};
    values = {keys.getEnd(), count, columns};
  }

  /// A warp has `tiles` tiles of queries.
  int64_t warps = 0, tiles = 0;
  SharedTile queries, keys, values;
};

class TensorCoreAttention : WarpAttention {
public:
  TensorCoreAttention(plan::AttentionOp op, Block &body,
                      ArrayRef<int64_t> alignments)
      : WarpAttention(op, body, alignments), tiling(op, alignments),
        head(divideWork(tiling.warps, tiling.tiles, tiling.values.columns)),
        cores(b, element), shared(cores.getSharedMemory()) {
    op.setSharedBytes(tiling.values.getEnd() * elementBytes);
  }

  void emit() {
    Expr zero = getInteger(0);
    copyToShared(tiling.queries, head.query, firstRow, zero);
    copyToShared(tiling.keys, head.key, zero, zero);

    Exprs state(countSums() + countRows(), getReal(0));
    state.append(countRows(), getReal(-formula::infinity));
    // Whole blocks that all queries see need no test for each key.
    int64_t step = tiling.keys.rows, whole = head.key.rows / step * step;
    Expr plain = getInteger(op.getUpto() ? 0 : whole);
    if (op.getCausal())
      plain = (firstRow.apply<arith::DivUIOp>(step) * step)
                  .apply<arith::MinSIOp>(plain);
    auto emitBlocks = [&](Expr begin, Expr end, bool hides) {
      state = emitFor(begin, end, step, state, [&](Expr first, Exprs next) {
        emitBlock(first, hides, split(next));
        return next;
      });
    };
    if (!op.getUpto() && whole > 0)
      emitBlocks(zero, plain, /*hides=*/false);
    if (op.getUpto() || op.getCausal() || whole < head.key.rows)
      emitBlocks(plain, getKeyEnd(head), /*hides=*/true);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
    emitResults(split(state));
    gpu::ReturnOp::create(b);
  }

private:
  struct State {
    /// The weighted values of each tile of queries in turn.
    MutableArrayRef<Expr> sums;
    /// For each row: the sum of the weights, and the largest score.
    MutableArrayRef<Expr> totals, largest;
  };

  int64_t countRows() const { return 2 * tiling.tiles; }
  int64_t countElements(int64_t columns) const {
    return columns / tileColumns * elementsOfTile;
  }
  int64_t countSums() const {
    return tiling.tiles * countElements(tiling.values.columns);
  }
  State split(MutableArrayRef<Expr> all) const {
    return {all.take_front(countSums()), all.slice(countSums(), countRows()),
            all.take_back(countRows())};
  }
  /// The thread's row that has element i of a list for all its tiles.
  int64_t findRow(ArrayRef<Expr> list, int64_t i) const {
    return i / (std::ssize(list) / tiling.tiles) * 2 + getRow(i);
  }

  /// Scores stay unscaled until their exponential, if that keeps their order.
  bool scalesLate() { return !head.mask && getScale() > 0; }
  double getScale() { return op.getScale().convertToDouble(); }

  Value getPointer(const SharedTile &tile, Expr row, Expr column) {
    return cores.advance(shared, row * tile.getStride() + column + tile.start);
  }

  Value getPointer(const Matrix &matrix, Expr row, Expr column) {
    return cores.advance(cores.getGlobalMemory(matrix.buffer),
                         row * matrix.rowStride + column + matrix.start);
  }

  /// A short loop is unrolled, so that its addresses differ by constants.
  Exprs repeat(int64_t end, int64_t step, Exprs carried,
               function_ref<Exprs(Expr, Exprs)> inside) {
    constexpr int64_t maxUnrolled = 16;
    if (end > maxUnrolled * step) {
      Expr begin = getInteger(0);
      return emitFor(begin, getInteger(end), step, carried, inside);
    }
    for (int64_t index = 0; index < end; index += step)
      carried = inside(getInteger(index), carried);
    return carried;
  }

  /// Starts to fill `tile` from `source`, beginning at `row` and `column`.
  void copyToShared(const SharedTile &tile, const Matrix &source, Expr row,
                    Expr column) {
    int64_t run = getRunLength(source), threads = tiling.warps * warpSize;
    int64_t across =
        std::min<int64_t>(llvm::PowerOf2Ceil(tile.columns / run), warpSize);
    int64_t down = threads / across;
    Expr ownRow = thread, ownColumn = takeDigit(ownRow, across) * run;
    Value to = getPointer(tile, ownRow, ownColumn);
    row = row + ownRow;
    column = column + ownColumn;
    Value from = getPointer(source, row, column);
    Expr rowsLeft = (getInteger(source.rows) - row)
                        .apply<arith::MinSIOp>(tile.rows)
                        .toInteger(32);

    auto copy = [&](Expr i, Expr j) {
      Expr exist = isLess(i.toInteger(32), rowsLeft);
      if (source.columns % tile.columns != 0)
        exist = exist & isLess(column + j, source.columns);
      Value target = cores.advance(to, i * tile.getStride() + j);
      cores.copyRun(target, cores.advance(from, i * source.rowStride + j), run,
                    exist);
    };
    repeat(tile.columns, across * run, {}, [&](Expr j, const Exprs &) {
      return repeat(tile.rows, down, {}, [&](Expr i, const Exprs &) {
        if (tile.rows % down == 0 && tile.columns % (across * run) == 0) {
          copy(i, j);
          return Exprs();
        }
        Expr isInTile = isLess(ownRow + i, tile.rows);
        isInTile = isInTile & isLess(ownColumn + j, tile.columns);
        emitIf(isInTile, [&] { copy(i, j); });
        return Exprs();
      });
    });
    NVVM::CpAsyncCommitGroupOp::create(b);
  }

  /// After this, what was being copied is there, and what was being read is not
  /// needed.
  void awaitCopies() {
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
    gpu::BarrierOp::create(b);
  }

  /// Adds each of `lefts` times the 16 columns of `right` to its own share of
  /// `sums`, from `column` on.
  void multiply(ArrayRef<SmallVector<Value>> lefts, ArrayRef<Value> right,
                MutableArrayRef<Expr> sums, int64_t column) {
    for (auto [tile, left] : llvm::enumerate(lefts))
      for (int64_t half : {0, 1})
        cores.multiplyTiles(
            left, right.slice(2 * half, 2),
            sums.slice(tile * sums.size() / lefts.size() +
                           countElements(column + half * tileColumns),
                       elementsOfTile));
  }

  /// One product with ones does for eight sums and the shuffles after them.
  void addWeights(ArrayRef<Value> weights, MutableArrayRef<Expr> totals) {
    Value ones = cores.asPair(cores.roundPair(getReal(1), getReal(1)));
    Exprs tile = {totals[0], totals[0], totals[1], totals[1]};
    cores.multiplyTiles(weights, {ones, ones}, tile);
    llvm::copy(Exprs{tile[0], tile[2]}, totals.begin());
  }

  /// The products of the warp's queries with the block of keys.
  Exprs multiplyKeys() {
    Expr lower = lane & 15, right = (lane >> 4) << 3;
    Value query = getPointer(tiling.queries, ownRows[0] - group + lower, right);
    Expr keyRow = (lane & 7) + right;
    Value key = getPointer(tiling.keys, keyRow, lane & 8);
    int64_t stride = tiling.keys.getStride();
    Exprs zeros(tiling.tiles * countElements(tiling.keys.rows), getReal(0));
    return repeat(
        tiling.keys.columns, tileDepth, zeros, [&](Expr d, Exprs sums) {
          SmallVector<SmallVector<Value>> lefts;
          for (int64_t tile = 0; tile < tiling.tiles; ++tile)
            lefts.push_back(cores.loadMatrices(
                cores.advance(query, d + tile * tileRows * stride),
                NVVM::MMALayout::row));
          for (int64_t first = 0; first < tiling.keys.rows; first += tileDepth)
            multiply(lefts,
                     cores.loadMatrices(cores.advance(key, d + first * stride),
                                        NVVM::MMALayout::row),
                     sums, first);
          return sums;
        });
  }

  /// Two tiles of weights side by side are already a left operand.
  void multiplyValues(ArrayRef<Expr> weights, State state) {
    Expr lower = lane & 15;
    Value values = getPointer(tiling.values, lower, (lane >> 4) << 3);
    for (int64_t first = 0; first < tiling.keys.rows; first += tileDepth) {
      SmallVector<SmallVector<Value>> lefts(tiling.tiles);
      for (auto [tile, left] : llvm::enumerate(lefts)) {
        ArrayRef<Expr> own =
            weights.drop_front(countElements(tile * tiling.keys.rows + first));
        for (int64_t i = 0; i < 2 * elementsOfTile; i += 2)
          left.push_back(cores.asPair(cores.roundPair(own[i], own[i + 1])));
        addWeights(left, state.totals.slice(2 * tile, 2));
      }
      for (int64_t j = 0; j < tiling.values.columns; j += tileDepth) {
        Expr offset = getInteger(first * tiling.values.getStride() + j);
        multiply(lefts,
                 cores.loadMatrices(cores.advance(values, offset),
                                    NVVM::MMALayout::col),
                 state.sums, j);
      }
    }
  }

  /// The weight of a score that is so much above the row's origin.
  Expr weigh(Expr difference) {
    Expr power =
        difference * (std::numbers::log2e * (scalesLate() ? getScale() : 1));
    return wrap(approximateExp2(b, power.getValue()));
  }

  Exprs getScores(Exprs products, Expr first, bool hides) {
    int64_t count = std::ssize(products) / tiling.tiles;
    Exprs lastColumns;
    for (Expr query : hides ? ArrayRef(queries) : ArrayRef<Expr>())
      lastColumns.push_back(
          (getLastKey(head, query).apply<arith::MaxSIOp>(-1) - first)
              .apply<arith::MaxSIOp>(-1)
              .apply<arith::MinSIOp>(tiling.keys.rows)
              .toInteger(32));
    for (auto [i, score] : llvm::enumerate(products)) {
      int64_t row = findRow(products, i);
      Expr column = getColumn(getInteger(0), i % count);
      if (!scalesLate())
        score = getScore(head, score, queries[row], first + column);
      if (hides)
        score = hideBeyond(lastColumns[row], column.toInteger(32), score);
    }
    return products;
  }

  void emitBlock(Expr first, bool hides, State state) {
    awaitCopies();
    copyToShared(tiling.values, head.value, first, firstColumn);
    Exprs weights = multiplyKeys();
    awaitCopies();
    Expr next = first + tiling.keys.rows;
    copyToShared(tiling.keys, head.key, next, getInteger(0));
    weights = getScores(weights, first, hides);

    // A NaN is no row's largest score, and reaches the sums by its own weight.
    auto larger = [](Expr x, Expr y) { return x.apply<arith::MaxNumFOp>(y); };
    Exprs best(state.largest.begin(), state.largest.end()), origins, factors;
    for (auto [i, score] : llvm::enumerate(weights))
      best[findRow(weights, i)] = larger(best[findRow(weights, i)], score);
    for (auto [row, largest] : llvm::enumerate(state.largest)) {
      Expr found = combineLanes(best[row], 0, 2, larger);
      origins.push_back(select(found == -formula::infinity, 0.0, found));
      factors.push_back(weigh(largest - origins.back()));
      largest = found;
      state.totals[row] = state.totals[row] * factors.back();
    }
    for (auto [i, weight] : llvm::enumerate(weights))
      weight = weigh(weight - origins[findRow(weights, i)]);
    for (auto [i, sum] : llvm::enumerate(state.sums))
      sum = sum * factors[findRow(state.sums, i)];
    multiplyValues(weights, state);
  }

  void emitRow(ArrayRef<Expr> sums, int64_t row, Expr normaliser) {
    const Matrix &output = head.output;
    int64_t run = std::min<int64_t>(getRunLength(output), 2);
    for (int64_t i = 2 * (row % 2); i < std::ssize(sums); i += elementsOfTile) {
      Expr low = sums[i] * normaliser;
      Value both = cores.roundPair(low, sums[i + 1] * normaliser);
      for (int64_t half = 0; half < 2; half += run) {
        Expr column = getColumn(firstColumn, i + half);
        emitIf(isLess(column, output.columns), [&] {
          Value stored =
              run == 2 ? both : vector::ExtractOp::create(b, both, half);
          LLVM::StoreOp::create(b, stored,
                                getPointer(output, queries[row], column),
                                run * elementBytes);
        });
      }
    }
  }

  void emitResults(State state) {
    int64_t count = countElements(tiling.values.columns);
    for (int64_t row = 0; row < countRows(); ++row) {
      Expr total = state.totals[row];
      emitIf(isLess(queries[row], head.output.rows), [&] {
        emitRow(state.sums.slice(row / 2 * count, count), row,
                getNormaliser(total));
        if (!op.getLogSumExp())
          return;
        emitIf(isLess(firstColumn + pair, 1), [&] {
          Expr origin = state.largest[row] * (scalesLate() ? getScale() : 1);
          Expr logarithm = origin + total.apply<math::LogOp>();
          memref::StoreOp::create(
              b, logarithm.getValue(), body.getArguments().back(),
              toIndex(headNumber * head.output.rows + queries[row]));
        });
      });
    }
  }

  Tiling tiling;
  Head head;
  TensorCores cores;
  Value shared;
};
} // namespace

void suffuse::emitTensorCoreAttention(plan::AttentionOp op, Block &body,
                                      ArrayRef<int64_t> alignments) {
  TensorCoreAttention(op, body, alignments).emit();
}
