//===- CpuFilter.h - How a CPU's product reads its filter -----------------===//
//
// A slab has what one step needs for one panel of output channels, in words
// and in the order of the register tile. A packed filter consists of slabs.
// Those of a plain one are computed on the stack, from a weight of any type.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CPUFILTER_H
#define SUFFUSE_LIB_EMIT_CPU_CPUFILTER_H

#include "dialects/Plan/Winograd.h"
#include "lib/Emit/Cpu/CpuFactors.h"
#include "lib/Emit/LaneEmitter.h"

namespace suffuse {

/// The part of a product's emitter that lays out slabs.
class CpuFilter : protected CpuFactors {
protected:
  static constexpr int64_t lineFloats = cacheLineBytes / sizeof(float);

  CpuFilter(plan::MultiplyOp op, Block &body, unsigned vectorBits);

  /// Takes stack memory, and lays out what serves all tasks.
  void beginFilter();
  /// Lays out slab `number` of the panel that starts at `channel`, if need be.
  void loadSlab(Expr number, Expr channel, Expr batch);
  /// Asks for one of `shares` parts of the memory that it comes from.
  void prefetchSlab(Expr number, Expr channel, Expr share, int64_t shares);
  /// Where that slab starts, for `readSlab`.
  Expr getSlabStart(Expr number, Expr channel);
  /// The panel's words of one input, at one tap or plane.
  Expr readSlab(Expr start, Expr tap, Expr input);
  /// One `term` of the plain filter, for a vector of outputs from `first` on.
  Expr readTerm(Expr first, Expr term);

  /// Calls `inside` for one of `shares` equal parts of [0, count).
  void forShare(int64_t count, Expr share, int64_t shares,
                function_ref<void(Expr)> inside);
  /// How many of `length` indices from `first` on lie below `extent`.
  Expr countWithin(int64_t extent, Expr first, int64_t length);
  /// Applies `transform` to each row of a square and then to each column.
  Exprs transformSquare(const Exprs &square, size_t side,
                        decltype(&plan::Winograd::transformTaps) transform);
  int64_t getTaps() const { return window[1] * window[2]; }

  plan::MultiplyOp op;
  plan::KernelOp kernel;
  ArrayRef<int64_t> window;
  plan::Winograd winograd;
  /// `columns` are those of a register tile.
  int64_t inputs, outputs, chunk, columns, planes, chunks, steps;
  int64_t chunkWords;

private:
  int64_t countSlabs() const { return countParts(outputs, columns) * steps; }
  /// The distances in a slab between two taps or planes, and two inputs.
  std::pair<int64_t, int64_t> getSlabStrides();
  int64_t getSlabFloats();
  /// Whether a plain filter is copied once, and not by each task that needs it.
  bool keepsSlabs();

  LaneEmitter makeEmitter(int64_t count, Expr row, Expr column);
  /// `count` neighbours in a row of the plain filter, of which only the first
  /// `tail` exist unless that is 0.
  Expr readPlain(Expr row, Expr first, int64_t count, int64_t tail);
  /// Calls `inside` with the `tail` of the `count` elements from `first` on.
  void withTail(Expr first, int64_t count, function_ref<void(int64_t)> inside);
  void copySlab(Expr number, Expr firstOutput, Expr batch);
  void transformTaps(Expr input, Expr start);

  /// A packed filter, or parts of a plain one.
  Value slabs;
  /// For a vector of outputs, what transformed parts are made of.
  Value taps;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CPUFILTER_H
