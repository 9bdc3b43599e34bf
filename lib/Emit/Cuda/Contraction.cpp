//===- Contraction.cpp - Matmuls and convolutions on a GPU ----------------===//
//
// A block of up to four warps computes a tile of the result, and brings a step
// of its operands' terms at a time to shared memory. A convolution gathers its
// windows on the way. Each result has one accumulator, which takes the terms in
// their order: one by one in f32, and 16 at a time on the tensor cores. So the
// size of the tile, and a result's place in it, change no bit.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Cuda/Contraction.h"
#include "lib/Emit/Cuda/TensorCores.h"
#include "lib/Emit/Cuda/ThreadMap.h"
#include "lib/Emit/MatrixEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace suffuse;

static constexpr int64_t tileRows = TensorCores::tileRows,
                         tileColumns = TensorCores::tileColumns,
                         tileDepth = TensorCores::tileDepth,
                         elementsOfTile = TensorCores::elementsOfTile;
/// Of a row in one step. One access more puts eight rows in different banks.
static constexpr int64_t stepBytes = 64, rowBytes = stepBytes + accessBytes;
/// Copies are under way for all but one of so many steps.
static constexpr int64_t stages = 3;

namespace {
/// The product as `groups` of [rows, terms] times [columns, terms].
struct Problem {
  explicit Problem(plan::ContractionOp op) : terms(op.countTerms()) {
    MemRefType output = op.getOutput();
    int64_t rank = output.getRank();
    if (op.isMatmul()) {
      groupDims = dimRange(0, op.getBuffer(1).getRank() - 2);
      rowDims = dimRange(std::ssize(groupDims), rank - 1);
      groups = product(pick(output.getShape(), groupDims));
      columns = output.getShape().back();
    } else {
      rowDims = otherDims(rank, 1);
      groups = op.getBuffer(0).getDimSize(1) / op.getBuffer(1).getDimSize(1);
      columns = output.getDimSize(1) / groups;
    }
    rows = product(pick(output.getShape(), rowDims));
  }

  /// Of the result. A convolution's groups are no dimension.
  Dims groupDims, rowDims;
  int64_t groups, rows, columns, terms;
};

/// Along the rows or the columns.
struct Side {
  Side(int64_t extent, int64_t longest)
      : warps(extent > tileRows ? 2 : 1),
        ofWarp(std::min<int64_t>(
            longest, tileRows * llvm::PowerOf2Ceil(
                                    countParts(extent, warps * tileRows)))),
        blocks(countParts(extent, getLength())) {}

  int64_t getLength() const { return warps * ofWarp; }

  int64_t warps, ofWarp, blocks;
};

class Contraction : MatrixEmitter {
public:
  Contraction(plan::ContractionOp op, Block &body, ArrayRef<int64_t> alignments)
      : MatrixEmitter(op.getLoc(), body), op(op), problem(op),
        alignments(alignments), element(op.getBuffer(0).getElementType()),
        size(getElementBytes(element)), step(stepBytes / size),
        stride(rowBytes / size), down(problem.rows, element.isF32() ? 32 : 64),
        across(problem.columns, 64), cores(b, element),
        shared(cores.getSharedMemory()), thread(getId<gpu::ThreadIdOp>()),
        lane(thread & (warpSize - 1)), group(getId<gpu::BlockIdOp>()),
        firstRow(group), firstColumn(group) {
    if (countBlocks() < multiprocessors) {
      down = Side(problem.rows, 32);
      across = Side(problem.columns, 32);
    }
    op.setTasks(countBlocks());
    op.setThreads(countThreads());
    op.setSharedBytes(stages * getStageSize() * size);
    firstColumn = takeDigit(group, across.blocks) * across.getLength();
    firstRow = takeDigit(group, down.blocks) * down.getLength();
  }

  void emit() {
    Expr warp = thread.apply<arith::DivUIOp>(warpSize);
    Expr ownColumn = takeDigit(warp, across.warps) * across.ofWarp;
    Expr ownRow = warp * down.ofWarp;
    for (int64_t number = 0; number < stages - 1; ++number)
      startCopies(getInteger(number));
    Exprs zeros(down.ofWarp * across.ofWarp / warpSize, getReal(0));
    Expr begin = getInteger(0);
    Exprs sums = emitFor(begin, getInteger(countParts(problem.terms, step)), 1,
                         zeros, [&](Expr number, Exprs next) {
                           NVVM::CpAsyncWaitGroupOp::create(b, stages - 2);
                           gpu::BarrierOp::create(b);
                           startCopies(number + (stages - 1));
                           Value stage = getStage(number);
                           Value left = cores.advance(stage, ownRow * stride);
                           Value right = cores.advance(
                               stage, (ownColumn + down.getLength()) * stride);
                           if (element.isF32())
                             return multiplyScalars(left, right, next);
                           multiplyTiles(left, right, next);
                           return next;
                         });
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
    Expr row = firstRow + ownRow;
    storeResults(sums, row, firstColumn + ownColumn);
    gpu::ReturnOp::create(b);
  }

private:
  struct Source {
    Expr offset, exists;
  };

  int64_t countBlocks() const {
    return problem.groups * down.blocks * across.blocks;
  }
  int64_t countThreads() const { return down.warps * across.warps * warpSize; }
  int64_t getStageSize() const {
    return (down.getLength() + across.getLength()) * stride;
  }
  Value getStage(Expr number) {
    return cores.advance(shared, takeDigit(number, stages) * getStageSize());
  }

  //===--------------------------------------------------------------------===//
  // Where elements lie
  //===--------------------------------------------------------------------===//

  static Dims getStrides(MemRefType type) {
    return type.getStridesAndOffset().first;
  }

  /// The offset of the element that is so many along `dims`.
  Expr locate(MemRefType type, ArrayRef<int64_t> dims, Expr number) {
    Expr offset = getInteger(0);
    for (int64_t dim : llvm::reverse(dims)) {
      Expr index = dim == dims.front()
                       ? number
                       : takeDigit(number, type.getDimSize(dim));
      offset = offset + index * getStrides(type)[dim];
    }
    return offset;
  }

  Expr locateRow(MemRefType type, Expr row) {
    Expr start = locate(type, problem.groupDims, group);
    return start + locate(type, problem.rowDims, row);
  }

  /// A convolution's terms are the channels of each tap in turn.
  Source findLeft(Expr row, Expr term) {
    MemRefType input = op.getBuffer(0), filter = op.getBuffer(1);
    Expr exists = isLess(row, problem.rows);
    if (op.isMatmul())
      return {locateRow(input, row) + term, exists};
    Dims strides = getStrides(input);
    Expr offset = takeDigit(term, filter.getDimSize(1));
    offset = (offset + group * filter.getDimSize(1)) * strides[1];
    for (int64_t dim = input.getRank() - 1; dim > 1; --dim) {
      int64_t i = dim - 2;
      Expr index =
          takeDigit(row, op.getOutput().getDimSize(dim)) * op.getStrides()[i] -
          op.getPadLow()[i];
      index = index +
              takeDigit(term, filter.getDimSize(dim)) * op.getDilations()[i];
      exists = exists &
               index.compare(arith::CmpIPredicate::ult, input.getDimSize(dim));
      offset = offset + index * strides[dim];
    }
    return {offset + row * strides[0], exists};
  }

  Source findRight(Expr column, Expr term) {
    MemRefType type = op.getBuffer(1);
    Expr exists = isLess(column, problem.columns);
    if (!op.isMatmul())
      return {(group * problem.columns + column) * problem.terms + term,
              exists};
    Expr start = locate(type, problem.groupDims, group) + term;
    return {start + column * getStrides(type).back(), exists};
  }

  /// The most neighbours along `dim` that one aligned access can take.
  int64_t getRunLength(unsigned buffer, int64_t dim, int64_t extent) {
    MemRefType type = op.getBuffer(buffer);
    int64_t run = std::gcd(extent, alignments[buffer] /
                                       getElementBytes(type.getElementType()));
    for (auto [other, distance] : llvm::enumerate(getStrides(type)))
      if (std::cmp_not_equal(other, dim) && type.getDimSize(other) > 1)
        run = std::gcd(run, distance);
    return run;
  }

  //===--------------------------------------------------------------------===//
  // Copies
  //===--------------------------------------------------------------------===//

  /// Past the last term, and the last row or column, a stage has zeros.
  void startCopies(Expr number) {
    Value stage = getStage(number);
    Expr firstTerm = number * step;
    auto copy = [&](unsigned buffer, int64_t summed, int64_t firstLine,
                    int64_t lines, function_ref<Source(Expr, Expr)> find) {
      int64_t run = getRunLength(buffer, summed,
                                 op.isMatmul() ? problem.terms
                                               : op.getBuffer(1).getDimSize(1));
      Value memory = cores.getGlobalMemory(body.getArgument(buffer));
      Expr ownLine = thread, own = takeDigit(ownLine, step / run) * run;
      Expr term = firstTerm + own, isTerm = isLess(term, problem.terms);
      auto copyLine = [&](Expr line) {
        auto [offset, exists] = find(line, term);
        exists = exists & isTerm;
        Value to = cores.advance(stage, (line + firstLine) * stride + own);
        cores.copyRun(
            to, cores.advance(memory, select(exists, offset, getInteger(0))),
            run, exists);
      };
      int64_t atOnce = countThreads() * run / step;
      if (run * size == accessBytes && lines % atOnce == 0) {
        for (int64_t line = 0; line < lines; line += atOnce)
          copyLine(ownLine + line);
        return;
      }
      emitFor(ownLine, getInteger(lines), atOnce, {},
              [&](Expr line, const Exprs &) {
                copyLine(line);
                return Exprs();
              });
    };
    auto getSummed = [&](unsigned buffer) {
      return op.isMatmul() ? op.getBuffer(buffer).getRank() - 1 - buffer : 1;
    };
    copy(0, getSummed(0), 0, down.getLength(),
         [&](Expr line, Expr term) { return findLeft(firstRow + line, term); });
    copy(1, getSummed(1), down.getLength(), across.getLength(),
         [&](Expr line, Expr term) {
           return findRight(firstColumn + line, term);
         });
    NVVM::CpAsyncCommitGroupOp::create(b);
  }

  //===--------------------------------------------------------------------===//
  // Arithmetic
  //===--------------------------------------------------------------------===//

  /// Sums lie as WarpAttention.h describes, tile after tile and row after row.
  int64_t getPlace(int64_t row, int64_t column) const {
    int64_t tile =
        row / tileRows * (across.ofWarp / tileColumns) + column / tileColumns;
    return tile * elementsOfTile + row % tileRows / (tileRows / 2) * 2 +
           column % 2;
  }

  void multiplyTiles(Value left, Value right, MutableArrayRef<Expr> sums) {
    Expr half = (lane >> 4) << 3, lower = (lane & 15) * stride;
    left = cores.advance(left, lower + half);
    Expr line = ((lane & 7) + half) * stride;
    right = cores.advance(right, line + (lane & 8));
    auto load = [&](Value start, int64_t first, int64_t term) {
      return cores.loadMatrices(
          cores.advance(start, getInteger(first * stride + term)),
          NVVM::MMALayout::row);
    };
    for (int64_t term = 0; term < step; term += tileDepth) {
      SmallVector<SmallVector<Value>> lefts;
      for (int64_t row = 0; row < down.ofWarp; row += tileRows)
        lefts.push_back(load(left, row, term));
      for (int64_t column = 0; column < across.ofWarp;
           column += 2 * tileColumns) {
        SmallVector<Value> rights = load(right, column, term);
        for (auto [i, own] : llvm::enumerate(lefts))
          for (int64_t j : {0, 1})
            cores.multiplyTiles(
                own, ArrayRef(rights).slice(2 * j, 2),
                sums.slice(getPlace(i * tileRows, column + j * tileColumns),
                           elementsOfTile));
      }
    }
  }

  Exprs multiplyScalars(Value left, Value right, const Exprs &before) {
    constexpr int64_t run = accessBytes / sizeof(float);
    left = cores.advance(left, (lane >> 2) * stride);
    right = cores.advance(right, (lane & 3) * (2 * stride));
    auto multiplyRun = [&](Expr term, Exprs sums) {
      auto load = [&](Value start, int64_t line) -> Value {
        return LLVM::LoadOp::create(b, VectorType::get(run, element),
                                    cores.advance(start, term + line * stride),
                                    accessBytes);
      };
      SmallVector<Value> lefts;
      for (int64_t row = 0; row < down.ofWarp; row += tileRows / 2)
        lefts.push_back(load(left, row));
      for (int64_t i = 0; i < 2 * across.ofWarp / tileColumns; ++i) {
        int64_t column = i / 2 * tileColumns + i % 2;
        Value factors = load(right, column);
        for (auto [j, own] : llvm::enumerate(lefts)) {
          Expr &sum = sums[getPlace(j * (tileRows / 2), column)];
          for (int64_t k = 0; k < run; ++k) {
            Expr factor = wrap(vector::ExtractOp::create(b, factors, k));
            sum = fma(wrap(vector::ExtractOp::create(b, own, k)), factor, sum);
          }
        }
      }
      return sums;
    };
    Expr begin = getInteger(0);
    return emitFor(begin, getInteger(step), run, before, multiplyRun);
  }

  void storeResults(ArrayRef<Expr> sums, Expr ownRow, Expr ownColumn) {
    MemRefType type = op.getOutput();
    unsigned buffer = op.getBuffers().size() - 1;
    int64_t columnDim = op.isMatmul() ? type.getRank() - 1 : 1;
    int64_t run = std::gcd(getRunLength(buffer, columnDim, problem.columns), 2);
    Type stored = type.getElementType();
    TensorCores results(b, stored);
    Value memory = results.getGlobalMemory(body.getArgument(buffer));
    ownRow = ownRow + (lane >> 2);
    ownColumn = ownColumn + ((lane & 3) << 1);
    Expr firstChannel = group * (op.isMatmul() ? 0 : problem.columns);

    auto finish = [&](Expr sum, Expr channel) {
      if (op.hasBias()) {
        MemRefType bias = op.getBuffer(2);
        Matrix row{
            body.getArgument(2),  getInteger(0), 1, bias.getNumElements(), 0, 1,
            bias.getElementType()};
        sum = sum + loadReal(row, channel, channel);
      }
      return sum;
    };
    for (int64_t row = 0; row < down.ofWarp; row += tileRows / 2) {
      emitIf(isLess(ownRow + row, problem.rows), [&] {
        Expr start = locateRow(type, ownRow + row);
        for (int64_t i = 0; i < 2 * across.ofWarp / tileColumns; i += run) {
          int64_t column = i / 2 * tileColumns + i % 2;
          emitIf(isLess(ownColumn + column, problem.columns), [&] {
            Expr channel = firstChannel + ownColumn + column;
            SmallVector<Value> values;
            for (int64_t j = 0; j < run; ++j)
              values.push_back(
                  finish(sums[getPlace(row, column + j)], channel + j)
                      .getValue());
            Expr vector = wrap(vector::FromElementsOp::create(
                b, VectorType::get(run, b.getF32Type()), values));
            if (isNarrowFloat(stored))
              vector = vector.cast<arith::TruncFOp>(stored);
            Value to = results.advance(
                memory, start + channel * getStrides(type)[columnDim]);
            LLVM::StoreOp::create(b, vector.getValue(), to,
                                  run * getElementBytes(stored));
          });
        }
      });
    }
  }

  plan::ContractionOp op;
  Problem problem;
  ArrayRef<int64_t> alignments;
  Type element;
  /// The bytes of an element, the terms of a step, and the elements from one
  /// line of a stage to the next.
  int64_t size, step, stride;
  Side down, across;
  TensorCores cores;
  Value shared;
  Expr thread, lane, group, firstRow, firstColumn;
};
} // namespace

void suffuse::emitCudaContraction(plan::ContractionOp op, Block &body,
                                  ArrayRef<int64_t> alignments) {
  Contraction(op, body, alignments).emit();
}
