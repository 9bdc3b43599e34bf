//===- WarpAttention.cpp - What a GPU's attention kernels share -----------===//

#include "lib/Emit/Cuda/WarpAttention.h"

using namespace suffuse;
using formula::Expr;

WarpAttention::WarpAttention(plan::AttentionOp op, Block &body,
                             ArrayRef<int64_t> alignments)
    : AttentionEmitter(op, body), alignments(alignments),
      thread(getId<gpu::ThreadIdOp>()), lane(thread & (warpSize - 1)),
      group(lane >> 2), pair((lane & 3) << 1),
      headNumber(getId<gpu::BlockIdOp>()), firstRow(getInteger(0)),
      firstColumn(firstRow) {}

AttentionEmitter::Head WarpAttention::divideWork(int64_t warps, int64_t tiles,
                                                 int64_t columns) {
  rowsOfBlock = warps * tiles * tileRows;
  int64_t rowBlocks = countParts(op.getQuery().getDimSize(2), rowsOfBlock);
  int64_t columnBlocks = countParts(op.getValueDepth(), columns);
  op.setTasks(getHeadCount() * rowBlocks * columnBlocks);
  op.setThreads(warps * warpSize);

  firstColumn = takeDigit(headNumber, columnBlocks) * columns;
  firstRow = takeDigit(headNumber, rowBlocks) * rowsOfBlock;
  Expr first = thread.apply<arith::DivUIOp>(warpSize) * (tiles * tileRows);
  for (int64_t row = 0; row < 2 * tiles; ++row) {
    ownRows.push_back(first + group + row * (tileRows / 2));
    queries.push_back(firstRow + ownRows.back());
  }
  return getHead(headNumber);
}

/// A tensor with gaps has aligned strides, so only its rows' length matters.
int64_t WarpAttention::getRunLength(const Matrix &matrix) const {
  int64_t bytes = alignments[cast<BlockArgument>(matrix.buffer).getArgNumber()];
  return std::gcd(matrix.columns, bytes / getElementBytes(matrix.element));
}

Expr WarpAttention::shuffle(Expr value, Expr offset, gpu::ShuffleMode mode) {
  Value narrow = offset.toInteger(32).getValue();
  return wrap(gpu::ShuffleOp::create(
                  b, value.getValue(), narrow,
                  arith::ConstantIntOp::create(b, warpSize, 32), mode)
                  .getShuffleResult());
}

Expr WarpAttention::combineLanes(Expr value, int64_t low, int64_t high,
                                 function_ref<Expr(Expr, Expr)> combine) {
  for (int64_t bit = low; bit < high; ++bit)
    value = combine(
        value, shuffle(value, getInteger(1 << bit), gpu::ShuffleMode::XOR));
  return value;
}

Expr WarpAttention::getKeyEnd(const Head &head) {
  if (!maySkipHiddenKeys(op))
    return getInteger(head.key.rows);
  if (op.getCausal())
    return getLastKey(head, firstRow + (rowsOfBlock - 1)) + 1;
  if (!op.getUpto() || !llvm::isInt<32>(head.key.rows))
    return getInteger(head.key.rows);
  auto larger = [](Expr x, Expr y) { return x.apply<arith::MaxSIOp>(y); };
  Expr end = getInteger(0);
  for (int64_t first = 0; first < rowsOfBlock; first += warpSize) {
    Expr row = (lane + first).apply<arith::MinSIOp>(rowsOfBlock - 1);
    end = larger(end, getLastKey(head, firstRow + row) + 1);
  }
  return combineLanes(end.toInteger(32), 0, 5, larger).toInteger(64);
}
