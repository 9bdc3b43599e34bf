//===- WarpAttention.h - What a GPU's attention kernels share -------------===//
//
// Scores and results lie in registers as the tensor cores' m16n8k16 leaves
// them. With group = lane / 4 and pair = 2 * (lane % 4), a thread has, of each
// tile of 16 rows and 8 columns, the four elements
//
//   (group, pair)  (group, pair + 1)  (group + 8, pair)  (group + 8, pair + 1)
//
// Results deeper than the registers hold are shared among blocks.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_WARPATTENTION_H
#define SUFFUSE_LIB_EMIT_CUDA_WARPATTENTION_H

#include "lib/Emit/Attention.h"
#include "lib/Emit/Cuda/TensorCores.h"
#include "lib/Emit/Cuda/ThreadMap.h"

namespace suffuse {

/// Each fills the entry block of the kernel's function, and sets its tasks.
/// `alignments` has the bytes that each of its buffers is aligned to.
void emitScalarAttention(plan::AttentionOp op, Block &body,
                         ArrayRef<int64_t> alignments);
void emitTensorCoreAttention(plan::AttentionOp op, Block &body,
                             ArrayRef<int64_t> alignments);

class WarpAttention : protected AttentionEmitter {
protected:
  static constexpr int64_t tileRows = TensorCores::tileRows,
                           tileColumns = TensorCores::tileColumns,
                           elementsOfTile = TensorCores::elementsOfTile;

  WarpAttention(plan::AttentionOp op, Block &body,
                ArrayRef<int64_t> alignments);

  /// Sets the kernel's size and the members below, and returns this block's
  /// head. A warp has `tiles` tiles of queries, and a block `columns` columns
  /// of the results.
  Head divideWork(int64_t warps, int64_t tiles, int64_t columns);

  /// Which of a tile's two rows in this thread its i-th element is in, and in
  /// which column. The count goes on through the tiles to the right.
  static int64_t getRow(int64_t i) { return i / 2 % 2; }
  Expr getColumn(Expr first, int64_t i) {
    return first + pair + (i / elementsOfTile * tileColumns + i % 2);
  }

  /// The most elements that one aligned access can take, anywhere in `matrix`.
  int64_t getRunLength(const Matrix &matrix) const;
  Expr shuffle(Expr value, Expr offset, gpu::ShuffleMode mode);
  /// Combines a value over the lanes that differ in the bits [low, high).
  Expr combineLanes(Expr value, int64_t low, int64_t high,
                    function_ref<Expr(Expr, Expr)> combine);
  /// The end of the keys that any of the block's queries sees. All its warps
  /// must agree, since they meet at barriers.
  Expr getKeyEnd(const Head &head);

  ArrayRef<int64_t> alignments;
  Expr thread, lane, group, pair;
  /// Among all batches.
  Expr headNumber;
  /// Where the block's queries and its columns of the result begin.
  Expr firstRow, firstColumn;
  int64_t rowsOfBlock = 0;
  /// The thread's rows, two for each tile: in the block, and in the head.
  Exprs ownRows, queries;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_WARPATTENTION_H
