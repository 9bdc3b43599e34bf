//===- CudaAttention.cpp - Attention with sixteen queries to a warp -------===//
//
// Scores and results lie in registers as the tensor cores' m16n8k16 leaves
// them. With group = lane / 4 and pair = 2 * (lane % 4), a thread has, of each
// tile of 16 rows and 8 columns, the four elements
//
//   (group, pair)  (group, pair + 1)  (group + 8, pair)  (group + 8, pair + 1)
//
// Two such tiles side by side are also what it takes as its left operand, so
// the weights go straight into the second product. bf16 and f16 use that
// instruction. f32 computes the same elements with plain arithmetic, since TF32
// would round.
//
// A block's warps copy each block of keys and values to shared memory together,
// and their queries once. An operand that is too deep for it is read in place.
// Results deeper than the registers hold are shared among blocks.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Attention.h"
#include "lib/Emit/Cuda/ThreadMap.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;

static constexpr int64_t tileRows = 16, tileColumns = 8, tileDepth = 16;
static constexpr int64_t elementsOfTile = 4;
static constexpr int64_t keysOfBlock = 32;
static constexpr int64_t maxWarps = 4;
static constexpr int64_t maxColumns = 128;
/// What a kernel may declare.
static constexpr int64_t maxSharedBytes = 48 << 10;

namespace {
class CudaAttention : AttentionEmitter {
public:
  CudaAttention(plan::AttentionOp op, Block &body, ArrayRef<int64_t> alignments)
      : AttentionEmitter(op, body), alignments(alignments),
        lane(getId<gpu::ThreadIdOp>().apply<arith::RemUIOp>(warpSize)),
        group(lane >> 2), pair((lane & 3) << 1), firstColumn(getInteger(0)) {}

  void emit() {
    int64_t queryCount = op.getQuery().getDimSize(2),
            depth = op.getValueDepth();
    int64_t warps =
        std::min<int64_t>(maxWarps, llvm::divideCeil(queryCount, tileRows));
    int64_t rowBlocks = llvm::divideCeil(queryCount, warps * tileRows);
    int64_t columnBlocks = llvm::divideCeil(depth, maxColumns);
    columns = llvm::alignTo(llvm::divideCeil(depth, columnBlocks), tileColumns);
    op.setTasks(getHeadCount() * rowBlocks * columnBlocks);
    op.setThreads(warps * warpSize);

    Expr block = getId<gpu::BlockIdOp>();
    firstColumn = takeDigit(block, columnBlocks) * columns;
    Expr warp = getId<gpu::ThreadIdOp>().apply<arith::DivUIOp>(warpSize);
    Expr firstRow = takeDigit(block, rowBlocks) * (warps * tileRows);
    ownRows = {warp * tileRows + group};
    ownRows.push_back(ownRows[0] + 8);
    for (Expr row : ownRows)
      queries.push_back(firstRow + row);
    Head head = getHead(block);
    emitResults(head, emitKeys(head, firstRow, warps * tileRows));
    gpu::ReturnOp::create(b);
  }

private:
  /// The part of a matrix from `row` and `column` on.
  struct Part {
    Matrix matrix;
    Expr row, column;
    bool isShared = false;

    Expr getOffset(Expr i, Expr j) const {
      Expr down = row + i;
      return matrix.getOffset(down, column + j);
    }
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
    int64_t run = std::gcd(
        source.columns,
        alignments[cast<BlockArgument>(source.buffer).getArgNumber()] / size);
    // LLVM may join the reads of a row's last elements into one whole access.
    Matrix padded = *shared;
    padded.columns = llvm::alignTo(padded.columns, accessBytes / size);
    int64_t runs = llvm::divideCeil(padded.columns, run);
    emitFor(getId<gpu::ThreadIdOp>(), getInteger(shared->rows * runs),
            *op.getThreads(), {}, [&](Expr row, const Exprs &) {
              Expr column = takeDigit(row, runs) * run;
              Expr from = (part.column + column)
                              .apply<arith::MinSIOp>(source.columns - run);
              Value elements =
                  loadRun(source, source.getOffset(part.row + row, from), run);
              vector::StoreOp::create(b, elements, shared->buffer,
                                      toIndex(padded.getOffset(row, column)),
                                      /*nontemporal=*/false,
                                      llvm::Align(run * size));
              return Exprs();
            });
    Expr zero = getInteger(0);
    return {*shared, zero, zero, /*isShared=*/true};
  }

  /// As it is stored.
  Expr loadElement(const Part &part, Expr row, Expr column) {
    return load(part.matrix.buffer, part.getOffset(row, column));
  }

  /// Two narrow floats from an even column on, with zeros past the last.
  Value loadPair(const Part &part, Expr row, Expr first) {
    const Matrix &matrix = part.matrix;
    bool isWhole = matrix.columns % tileDepth == 0;
    std::optional<Value> both;
    if (part.isShared && isWhole)
      both = loadRun(matrix, part.getOffset(row, first), 2);
    return pack([&](int64_t i) {
      if (both)
        return wrap(vector::ExtractOp::create(b, *both, i));
      Expr column = first + i;
      Expr bits = loadElement(part, row, column);
      if (isWhole)
        return bits;
      return select(column.compare(arith::CmpIPredicate::sge, matrix.columns),
                    0, bits);
    });
  }

  /// Which of the thread's two rows its i-th element is in, and in which
  /// column.
  static int64_t getRow(int64_t i) { return i / 2 % 2; }
  Expr getColumn(Expr first, int64_t i) {
    return first + pair + (i / elementsOfTile * tileColumns + i % 2);
  }

  Expr shuffle(Expr value, Expr offset, gpu::ShuffleMode mode) {
    Value narrow = offset.toInteger(32).getValue();
    return wrap(gpu::ShuffleOp::create(
                    b, value.getValue(), narrow,
                    arith::ConstantIntOp::create(b, warpSize, 32), mode)
                    .getShuffleResult());
  }

  /// Combines a value over the lanes that differ in the bits [low, high).
  Expr combineLanes(Expr value, int64_t low, int64_t high,
                    function_ref<Expr(Expr, Expr)> combine) {
    for (int64_t bit = low; bit < high; ++bit)
      value = combine(
          value, shuffle(value, getInteger(1 << bit), gpu::ShuffleMode::XOR));
    return value;
  }

  /// The end of the keys that any of the block's queries sees. All its warps
  /// must agree, since they meet at barriers.
  Expr getKeyEnd(const Head &head, Expr firstRow, int64_t rows) {
    if (!op.getUpto() || !llvm::isInt<32>(head.key.rows))
      return getInteger(head.key.rows);
    auto larger = [](Expr x, Expr y) { return x.apply<arith::MaxSIOp>(y); };
    Expr end = getInteger(0);
    for (int64_t first = 0; first < rows; first += warpSize) {
      Expr row = (lane + first).apply<arith::MinSIOp>(rows - 1);
      end = larger(end, getLastKey(head, firstRow + row) + 1);
    }
    return combineLanes(end.toInteger(32), 0, 5, larger).toInteger(64);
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

  Exprs emitKeys(const Head &head, Expr firstRow, int64_t rows) {
    Exprs lastKeys = {getLastKey(head, queries[0]),
                      getLastKey(head, queries[1])};
    int64_t count = columns / tileColumns * elementsOfTile;
    Exprs state = getFirstState(head, count);
    Expr end = getKeyEnd(head, firstRow, rows), zero = getInteger(0);
    auto sharedKeys = reserve(head.key, keysOfBlock, head.key.columns);
    auto sharedValues = reserve(head.value, keysOfBlock, columns);
    Part query = copyToShared({head.query, firstRow, zero},
                              reserve(head.query, rows, head.query.columns));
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
      Expr exists = isLess(row, head.output.rows) & isOwn;
      OpBuilder::InsertionGuard restore(b);
      b.setInsertionPoint(
          scf::IfOp::create(b, exists.getValue(), /*withElseRegion=*/false)
              .thenYield());
      Value stored = toStored(head.output, value).getValue();
      memref::StoreOp::create(b, stored, head.output.buffer,
                              toIndex(head.output.getOffset(row, column)));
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
    if (!isNarrowFloat(element))
      return emitFor(begin, end, 1, zeros, [&](Expr d, Exprs products) {
        for (auto [i, product] : llvm::enumerate(products)) {
          Expr own = loadElement(query, ownRows[getRow(i)], d);
          product =
              fma(own, loadElement(keys, getColumn(begin, i), d), product);
        }
        return products;
      });

    return emitFor(begin, end, tileDepth, zeros, [&](Expr d, Exprs products) {
      Exprs halves = {d + pair};
      halves.push_back(halves[0] + 8);
      SmallVector<Value> left;
      for (int64_t i = 0; i < 4; ++i)
        left.push_back(loadPair(query, ownRows[i % 2], halves[i / 2]));
      for (int64_t tile = 0; tile < keysOfBlock / tileColumns; ++tile) {
        Expr key = group + tile * tileColumns;
        multiplyTiles(
            left,
            {loadPair(keys, key, halves[0]), loadPair(keys, key, halves[1])},
            products, tile);
      }
      return products;
    });
  }

  /// Adds the weighted values of a block of keys to `sums`.
  Exprs multiplyValues(const Part &values, const Exprs &weights, Exprs sums) {
    Expr zero = getInteger(0);
    if (!isNarrowFloat(element))
      // The four threads that share a row pass their weights round in turn.
      return emitFor(
          getInteger(0), getInteger(4), 1, sums, [&](Expr turn, Exprs next) {
            Expr source = (lane & ~3) + turn;
            for (auto [j, own] : llvm::enumerate(weights)) {
              Expr weight = shuffle(own, source, gpu::ShuffleMode::IDX);
              Expr key =
                  (turn << 1) + (j / elementsOfTile * tileColumns + j % 2);
              for (auto [i, sum] : llvm::enumerate(next))
                if (getRow(i) == getRow(j))
                  sum = fma(weight,
                            loadElement(values, key, getColumn(zero, i)), sum);
            }
            return next;
          });

    for (int64_t step = 0; step < keysOfBlock / tileDepth; ++step) {
      SmallVector<Value> left;
      for (int64_t i = 0; i < 4; ++i)
        left.push_back(pack([&](int64_t k) {
          return toStored(values.matrix, weights[8 * step + 2 * i + k]);
        }));
      for (int64_t tile = 0; tile < columns / tileColumns; ++tile) {
        Expr column = group + tile * tileColumns;
        auto loadKeys = [&](int64_t half) {
          return pack([&](int64_t k) {
            Expr key = pair + (step * tileDepth + 8 * half + k);
            return loadElement(values, key, column);
          });
        };
        multiplyTiles(left, {loadKeys(0), loadKeys(1)}, sums, tile);
      }
    }
    return sums;
  }

  /// Two 16-bit elements in the register type that the instruction takes.
  Value pack(function_ref<Expr(int64_t)> getBits) {
    Expr low = getBits(0).toInteger(32);
    Value word = (low | getBits(1).toInteger(32) << 16).getValue();
    return element.isF16()
               ? LLVM::BitcastOp::create(b, VectorType::get(2, element), word)
               : word;
  }

  /// Adds left * right to one tile of `sums`.
  void multiplyTiles(ArrayRef<Value> left, ArrayRef<Value> right, Exprs &sums,
                     int64_t tile) {
    MutableArrayRef<Expr> own(&sums[tile * elementsOfTile], elementsOfTile);
    auto before =
        llvm::map_to_vector(own, [](Expr sum) { return sum.getValue(); });
    NVVM::MMATypes type =
        element.isF16() ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
    Value after = NVVM::MmaOp::create(
        b,
        LLVM::LLVMStructType::getLiteral(
            b.getContext(), SmallVector<Type>(elementsOfTile, b.getF32Type())),
        left, right, before, {tileRows, tileColumns, tileDepth}, std::nullopt,
        std::nullopt, std::array{type, type},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    for (auto [i, sum] : llvm::enumerate(own))
      sum = wrap(LLVM::ExtractValueOp::create(b, after, i));
  }

  ArrayRef<int64_t> alignments;
  int64_t sharedBytes = 0;
  Expr lane, group, pair;
  /// The thread's two rows, in the block and in the head.
  Exprs ownRows, queries;
  /// The columns of the result that this block computes.
  Expr firstColumn;
  int64_t columns = 0;
};
} // namespace

void suffuse::emitCudaAttention(plan::AttentionOp op, Block &body,
                                ArrayRef<int64_t> alignments) {
  CudaAttention(op, body, alignments).emit();
}
