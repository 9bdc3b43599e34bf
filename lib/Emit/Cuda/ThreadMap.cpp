//===- ThreadMap.cpp - Which GPU thread computes which points -------------===//

#include "lib/Emit/Cuda/ThreadMap.h"
#include "lib/Emit/LaneEmitter.h"

using namespace suffuse;

static constexpr int64_t usualThreads = 256;
/// Leaves each thread 128 registers.
static constexpr int64_t maxThreads = 512;
static constexpr int64_t usualUnitsOfMember = 4;
/// Of those 128 registers, what rows may take without a spill.
static constexpr int64_t maxKeptBytes = 256;
static constexpr int64_t maxUnrolledUnits = 16;
static constexpr int64_t maxLanes = 8;
/// The cache line, which a warp should read whole.
static constexpr int64_t lineBytes = 128;

/// The contiguous accesses to the largest buffers, which are the kernel's time.
static SmallVector<Operation *> getStreams(plan::KernelOp kernel) {
  SmallVector<Operation *> streams;
  int64_t largest = 0;
  kernel.walk([&](Operation *op) {
    if (isa<plan::LoadOp, plan::StoreOp>(op) &&
        plan::getStride(plan::getPosition(op), kernel.getContiguousDim()) ==
            1) {
      streams.push_back(op);
      largest = std::max(largest, plan::getBufferType(op).getNumElements());
    }
  });
  llvm::erase_if(streams, [&](Operation *op) {
    return 8 * plan::getBufferType(op).getNumElements() < largest;
  });
  return streams;
}

/// The most lanes with which each stream is one aligned access.
static int64_t chooseLanes(plan::KernelOp kernel,
                           ArrayRef<int64_t> alignments) {
  Dims extents = kernel.getExtents();
  int64_t extent = extents[kernel.getContiguousDim()];
  SmallVector<Operation *> streams = getStreams(kernel);
  int64_t lanes = streams.empty() ? 1 : maxLanes;
  auto isAligned = [&](Operation *access) {
    return getAlignment(access, lanes, alignments) >=
           lanes *
               getElementBytes(plan::getBufferType(access).getElementType());
  };
  while (lanes > 1 &&
         (lanes > extent || (extents.size() > 1 && extent % lanes != 0) ||
          !llvm::all_of(streams, isAligned)))
    lanes /= 2;
  return lanes;
}

/// The bytes of one point that must outlive a sweep: all that several load.
static int64_t countReusedBytes(plan::KernelOp kernel) {
  DenseMap<std::pair<Value, AffineExpr>, int64_t> loads;
  int64_t bytes = 0;
  for (plan::SweepOp sweep : kernel.getOps<plan::SweepOp>())
    for (plan::LoadOp load : sweep.getOps<plan::LoadOp>())
      if (++loads[{load.getBuffer(), plan::getPosition(load)}] == 2)
        bytes += std::max<int64_t>(4, getElementBytes(load.getType()));
  return bytes;
}

ThreadMap::ThreadMap(plan::KernelOp kernel, ArrayRef<int64_t> alignments)
    : isRowwise(kernel.getRowwise()), lanes(chooseLanes(kernel, alignments)),
      units(kernel.getExtents()) {
  int64_t &contiguous = units[kernel.getContiguousDim()];
  tailPoints = contiguous % lanes;
  contiguous = contiguous / lanes + tailPoints;
  size_t parallel = kernel.getParallel().size();
  rows = product(ArrayRef(units).take_front(parallel));
  sweptUnits = product(ArrayRef(units).drop_front(parallel));

  auto roundUp = [](int64_t count) -> int64_t {
    return llvm::PowerOf2Ceil(count);
  };
  team = roundUp(llvm::divideCeil(sweptUnits, usualUnitsOfMember));
  if (isRowwise) {
    team =
        std::clamp(team, std::min(roundUp(sweptUnits), warpSize), maxThreads);
  } else {
    int64_t rowsOfLine = std::min(roundUp(rows), lineBytes / (4 * lanes));
    team = std::min(team, usualThreads / rowsOfLine);
  }
  // Whole warps, but no more of them than there are rows for.
  rowsOfBlock = std::max(std::min(usualThreads / team, roundUp(rows)),
                         std::max<int64_t>(1, warpSize / team));

  int64_t unitsOfMember = llvm::divideCeil(sweptUnits, team);
  int64_t reusedBytes = countReusedBytes(kernel);
  keepsRow = reusedBytes > 0 && unitsOfMember <= maxUnrolledUnits &&
             unitsOfMember * lanes * reusedBytes <= maxKeptBytes;
}
