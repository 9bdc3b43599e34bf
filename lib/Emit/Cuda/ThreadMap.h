//===- ThreadMap.h - Which GPU thread computes which points ---------------===//
//
// The unit of work is one vector of lanes. A "row" is one unit of the parallel
// dimensions, and a "team" of threads shares its sweeps. A block holds several
// rows, numbered so that neighbouring threads touch neighbouring memory:
//
//   rowwise      thread = row * team + member
//   otherwise    thread = member * rowsOfBlock + row
//
// A kernel without sweeps has teams of one. If it transposes, its rows are
// numbered tile by tile, so that a warp both reads and writes whole sectors.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H
#define SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

inline constexpr int64_t warpSize = 32;
/// An A100 has this many, and later GPUs of its class more. In a grid no
/// larger, no block has to share its registers.
inline constexpr int64_t multiprocessors = 108;
/// The bytes of the widest access, to which every memory space is aligned.
inline constexpr int64_t accessBytes = 16;

struct ThreadMap {
  /// One digit of a row's number, and the units along `dim` that it counts.
  struct Digit {
    int64_t dim, base, step = 1;
  };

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
  /// The lowest comes first. Tiles may reach beyond `units`.
  SmallVector<Digit> digits;
  int64_t rows, sweptUnits;
  /// The points after the last whole unit, each of which counts as a row. Only
  /// a kernel of one dimension has any.
  int64_t tailPoints;
  /// Both are powers of two.
  int64_t team, rowsOfBlock;
  /// Whether a thread's share of a row fits in its registers, so that later
  /// sweeps need not load it again.
  bool keepsRow;
  /// Otherwise, how many units a thread takes in each turn of a sweep's loop.
  int64_t unitsOfTurn;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_THREADMAP_H
