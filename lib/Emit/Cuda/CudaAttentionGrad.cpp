//===- CudaAttentionGrad.cpp - Attention's gradients without tensor cores -===//
//
// This serves f32, and whatever cuDNN does not take. A few threads keep one
// query or one key in registers, and go through all rows of the other side,
// which the teams of a warp read together. So scores are computed twice, and
// nothing needs an atomic.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/AttentionGrad.h"
#include "lib/Emit/Cuda/ThreadMap.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace suffuse;

static constexpr int64_t threadsOfBlock = 128, elementsOfThread = 16;

namespace {
class CudaAttentionGrad : AttentionGradEmitter {
public:
  CudaAttentionGrad(plan::AttentionGradOp op, Block &body)
      : AttentionGradEmitter(op, body),
        team(std::min<int64_t>(
            warpSize, llvm::PowerOf2Ceil(countParts(std::max(depth, valueDepth),
                                                    elementsOfThread)))),
        thread(getId<gpu::ThreadIdOp>()), member(thread & (team - 1)) {}

  void emit() {
    int64_t rowsOfBlock = threadsOfBlock / team;
    int64_t queryRows = batches * heads * queries;
    int64_t keyRows = batches * keyHeads * keys;
    int64_t queryBlocks = countParts(queryRows, rowsOfBlock);
    op.setTasks(queryBlocks + countParts(keyRows, rowsOfBlock));
    op.setThreads(threadsOfBlock);

    Expr block = getId<gpu::BlockIdOp>();
    Expr row = block * rowsOfBlock;
    row = row + thread.apply<arith::DivUIOp>(team);
    // A team past the end repeats the last row, since shuffles need all lanes.
    auto clamp = [&](Expr own, int64_t count) {
      Expr exists = isLess(own, count);
      return Row{own.apply<arith::MinSIOp>(count - 1), exists};
    };
    emitIf(
        isLess(block, queryBlocks), [&] { emitQuery(clamp(row, queryRows)); },
        [&] { emitKey(clamp(row - queryBlocks * rowsOfBlock, keyRows)); });
    gpu::ReturnOp::create(b);
  }

private:
  struct Row {
    Expr number, exists;
  };

  /// This thread's share of a row, with zeros past its end.
  Exprs loadRow(const Matrix &matrix, Expr row) {
    Exprs elements;
    for (int64_t first = 0; first < matrix.columns; first += team) {
      Expr column = member + first;
      Expr element = loadReal(matrix, row, column);
      if (first + team > matrix.columns)
        element = select(isLess(column, matrix.columns), element, 0.0);
      elements.push_back(element);
    }
    return elements;
  }

  void storeRow(const Matrix &matrix, Expr row, ArrayRef<Expr> elements,
                Expr exists) {
    for (auto [i, element] : llvm::enumerate(elements)) {
      Expr column = member + i * team;
      emitIf(exists & isLess(column, matrix.columns), [&] {
        Value stored = toStored(matrix, element).getValue();
        memref::StoreOp::create(b, stored, matrix.buffer,
                                toIndex(matrix.getOffset(row, column)));
      });
    }
  }

  Expr multiply(const Exprs &first, const Exprs &second) {
    Expr sum = getReal(0);
    for (auto [x, y] : llvm::zip(first, second))
      sum = fma(x, y, sum);
    for (int32_t offset = 1; offset < team; offset *= 2)
      sum = sum + wrap(gpu::ShuffleOp::create(b, sum.getValue(), offset,
                                              warpSize, gpu::ShuffleMode::XOR)
                           .getShuffleResult());
    return sum;
  }

  static void addScaled(MutableArrayRef<Expr> sums, Expr factor,
                        const Exprs &row) {
    for (auto [sum, element] : llvm::zip(sums, row))
      sum = fma(factor, element, sum);
  }

  void emitQuery(Row row) {
    Expr query = takeDigit(row.number, queries);
    Expr number = takeDigit(row.number, heads), zero = getInteger(0);
    Head head = getHead(row.number, number, zero);
    Exprs own = loadRow(head.query, query);
    Exprs cotangent = loadRow(head.cotangent, query);
    Exprs zeros(own.size(), getReal(0));
    Exprs sums =
        emitFor(zero, getInteger(keys), 1, zeros, [&](Expr key, Exprs next) {
          Exprs other = loadRow(head.key, key);
          Expr weight = getWeight(head, multiply(own, other), query, key);
          Expr weightGrad = multiply(cotangent, loadRow(head.value, key));
          addScaled(next, getProductGrad(head, weight, weightGrad, query),
                    other);
          return next;
        });
    storeRow(head.queryGrad, query, sums, row.exists);
  }

  void emitKey(Row row) {
    int64_t sharing = heads / keyHeads;
    Expr key = takeDigit(row.number, keys);
    Expr first = takeDigit(row.number, keyHeads) * sharing,
         zero = getInteger(0);
    Head shared = getHead(row.number, first, zero);
    Exprs own = loadRow(shared.key, key), value = loadRow(shared.value, key);
    Exprs zeros(own.size() + value.size(), getReal(0));
    Exprs sums = emitFor(
        zero, getInteger(sharing * queries), 1, zeros,
        [&](Expr step, Exprs next) {
          Expr query = sharing > 1 ? takeDigit(step, queries) : step;
          Head head =
              sharing > 1 ? getHead(row.number, first + step, zero) : shared;
          Exprs other = loadRow(head.query, query);
          Exprs cotangent = loadRow(head.cotangent, query);
          Expr weight = getWeight(head, multiply(other, own), query, key);
          Expr weightGrad = multiply(cotangent, value);
          addScaled(next, getProductGrad(head, weight, weightGrad, query),
                    other);
          addScaled(MutableArrayRef(next).drop_front(own.size()), weight,
                    cotangent);
          return next;
        });
    storeRow(shared.keyGrad, key, ArrayRef(sums).take_front(own.size()),
             row.exists);
    storeRow(shared.valueGrad, key, ArrayRef(sums).drop_front(own.size()),
             row.exists);
  }

  /// The threads that share a row, and this one's number among them.
  int64_t team;
  Expr thread, member;
};
} // namespace

void suffuse::emitCudaAttentionGrad(plan::AttentionGradOp op, Block &body) {
  CudaAttentionGrad(op, body).emit();
}
