//===- ThreadMap.cpp - Which GPU thread computes which points -------------===//

#include "lib/Emit/Cuda/ThreadMap.h"
#include "lib/Emit/LaneEmitter.h"
#include "lib/Emit/Math/Math.h"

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
/// The least that memory moves.
static constexpr int64_t sectorBytes = 32;
/// Reads two sectors at a time.
static constexpr int64_t leastTeam = 4;
static constexpr int64_t unitsOfTile = 16;
/// Enough to keep memory busy, if each has several loads under way.
static constexpr int64_t threadsOfGpu = 1 << 16;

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

/// One thread then takes a row's terms one by one.
static bool hasFixedOrder(plan::KernelOp kernel) {
  return llvm::any_of(kernel.getOps<plan::SweepOp>(), [](plan::SweepOp sweep) {
    return sweep.hasFixedOrder();
  });
}

/// The most lanes with which each stream is one aligned access.
static int64_t chooseLanes(plan::KernelOp kernel,
                           ArrayRef<int64_t> alignments) {
  Dims extents = kernel.getExtents();
  int64_t extent = extents[kernel.getContiguousDim()];
  SmallVector<Operation *> streams = getStreams(kernel);
  bool isScalar =
      streams.empty() || (kernel.getRowwise() && hasFixedOrder(kernel));
  int64_t lanes = isScalar ? 1 : maxLanes;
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

/// A large load that is contiguous along another dimension than the lanes'.
static std::optional<ThreadMap::Digit> findTransposed(plan::KernelOp kernel) {
  Dims extents = kernel.getExtents();
  for (plan::LoadOp load : kernel.getOps<plan::LoadOp>()) {
    AffineExpr position = plan::getPosition(load);
    if (8 * plan::getBufferType(load).getNumElements() < product(extents) ||
        std::abs(
            plan::getStride(position, kernel.getContiguousDim()).value_or(1)) <
            2)
      continue;
    for (auto [dim, extent] : llvm::enumerate(extents))
      if (plan::getStride(position, dim) == 1)
        return ThreadMap::Digit{
            static_cast<int64_t>(dim),
            std::min(extent, sectorBytes / getElementBytes(load.getType()))};
  }
  return std::nullopt;
}

static SmallVector<ThreadMap::Digit> numberRows(plan::KernelOp kernel,
                                                ArrayRef<int64_t> units) {
  SmallVector<ThreadMap::Digit> digits;
  Dims rest(units.take_front(kernel.getParallel().size()));
  Dims steps(rest.size(), 1);
  auto add = [&](int64_t dim, int64_t base) {
    digits.push_back({dim, base, steps[dim]});
    steps[dim] *= base;
    rest[dim] = countParts(rest[dim], base);
  };
  if (auto across =
          kernel.getSwept().empty() ? findTransposed(kernel) : std::nullopt) {
    int64_t along = kernel.getContiguousDim();
    add(across->dim, across->base);
    add(along, countParts(rest[along], countParts(rest[along], unitsOfTile)));
    add(across->dim, rest[across->dim]);
  }
  for (int64_t dim = std::ssize(rest) - 1; dim >= 0; --dim)
    if (rest[dim] > 1 || steps[dim] == 1)
      add(dim, rest[dim]);
  return digits;
}

/// Whether its loop would wait for each load in turn, with little else to do.
static bool isLight(plan::SweepOp sweep) {
  constexpr size_t maxOps = 32;
  Block &body = sweep.getBody().front();
  return body.getOperations().size() <= maxOps &&
         llvm::none_of(body, [](Operation &op) {
           return isa<graph::RandomOp>(op) || isExpandable(op.getName());
         });
}

ThreadMap::ThreadMap(plan::KernelOp kernel, ArrayRef<int64_t> alignments)
    : isRowwise(kernel.getRowwise()), lanes(chooseLanes(kernel, alignments)),
      units(kernel.getExtents()), rows(1) {
  int64_t &contiguous = units[kernel.getContiguousDim()];
  tailPoints = contiguous % lanes;
  contiguous = contiguous / lanes + tailPoints;
  digits = numberRows(kernel, units);
  for (const Digit &digit : digits)
    rows *= digit.base;
  sweptUnits = product(ArrayRef(units).drop_front(kernel.getParallel().size()));

  auto roundUp = [](int64_t count) -> int64_t {
    return llvm::PowerOf2Ceil(count);
  };
  team = roundUp(llvm::divideCeil(sweptUnits, usualUnitsOfMember));
  if (hasFixedOrder(kernel)) {
    team = 1;
  } else if (isRowwise) {
    // A short row gets a thread for each unit, unless that would leave threads
    // idle where a smaller team leaves none.
    int64_t usual = std::min(roundUp(sweptUnits), warpSize);
    bool fitsBetter = sweptUnits % usual != 0 && sweptUnits % team == 0 &&
                      team >= leastTeam && rows * team >= threadsOfGpu;
    team = std::min(fitsBetter ? team : std::max(team, usual), maxThreads);
  } else {
    // Each lane has a total of its own to combine, so teams are dear.
    int64_t rowsOfLine = std::min(roundUp(rows), lineBytes / (4 * lanes));
    team = std::min({team, usualThreads / rowsOfLine,
                     roundUp(countParts(threadsOfGpu, rows))});
  }
  // Whole warps, but no more of them than there are rows for.
  rowsOfBlock = std::max(std::min(usualThreads / team, roundUp(rows)),
                         std::max<int64_t>(1, warpSize / team));

  int64_t unitsOfMember = llvm::divideCeil(sweptUnits, team);
  int64_t reusedBytes = countReusedBytes(kernel);
  keepsRow = reusedBytes > 0 && unitsOfMember <= maxUnrolledUnits &&
             unitsOfMember * lanes * reusedBytes <= maxKeptBytes;
  unitsOfTurn = llvm::all_of(kernel.getOps<plan::SweepOp>(), isLight)
                    ? usualUnitsOfMember
                    : 1;
}
