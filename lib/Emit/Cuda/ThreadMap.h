//===- ThreadMap.h - Which GPU thread computes which points ---------------===//
//
// The unit of work is one vector of lanes. A "row" is one unit of the parallel
// dimensions, and a "team" of threads shares its sweeps. A block holds several
// rows, numbered so that neighbouring threads touch neighbouring memory:
//
//   rowwise      thread = row * team + member
//   otherwise    thread = member * rowsOfBlock + row
//
// A kernel without sweeps has teams of one.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H
#define SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

inline constexpr int64_t warpSize = 32;
/// The bytes of the widest access, to which every memory space is aligned.
inline constexpr int64_t accessBytes = 16;

struct ThreadMap {
  /// `alignments` has the bytes that each argument is aligned to.
  ThreadMap(plan::KernelOp kernel, ArrayRef<int64_t> alignments);

  int64_t getThreads() const { return rowsOfBlock * team; }
  int64_t getBlocks() const { return llvm::divideCeil(rows, rowsOfBlock); }
  /// The distance between the threads of neighbouring members.
  int64_t getMemberStride() const { return isRowwise ? 1 : rowsOfBlock; }

  bool isRowwise;
  int64_t lanes;
  /// The kernel's extents, in units.
  Dims units;
  int64_t rows, sweptUnits;
  /// The points after the last whole unit, each of which counts as a row. Only
  /// a kernel of one dimension has any.
  int64_t tailPoints;
  /// Both are powers of two.
  int64_t team, rowsOfBlock;
  /// Whether a thread's share of a row fits in its registers, so that later
  /// sweeps need not load it again.
  bool keepsRow;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H
