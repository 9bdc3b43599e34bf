//===- RaceTracker.h - Finds unordered accesses by two threads ------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_RACETRACKER_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_RACETRACKER_H

#include "test/cuda-stand-in/Ptx/Program.h"

#include <span>

namespace suffuse::standin {

/// Says which thread made an access, and between which synchronisations.
struct Stamp {
  uint32_t block = 0;
  /// From 1. Zero means that there was no access.
  uint32_t time : 22 = 0;
  uint32_t thread : 10 = 0;

  explicit operator bool() const { return time != 0; }
};

/// The order that barriers have put on the threads of the running block.
class ThreadOrder {
public:
  void startBlock(uint32_t index) {
    *this = {};
    block = index;
  }
  void passBlockBarrier() { blockSyncTime = ++now; }
  void passWarpBarrier(unsigned warp) { warpSyncTimes[warp] = ++now; }

  Stamp getStamp(uint32_t thread) const { return {block, now, thread}; }

  /// Whether nothing orders `earlier` before what `thread` does now.
  bool races(Stamp earlier, uint32_t thread) const {
    if (!earlier)
      return false;
    if (earlier.block != block)
      return true;
    if (earlier.thread == thread || earlier.time < blockSyncTime)
      return false;
    return earlier.thread / warpSize != thread / warpSize ||
           earlier.time >= warpSyncTimes[thread / warpSize];
  }

private:
  uint32_t block = 0;
  uint32_t now = 1;
  uint32_t blockSyncTime = 0;
  std::array<uint32_t, 32> warpSyncTimes = {};
};

/// The latest accesses to a stretch of memory. A cell covers as many bytes as
/// the narrowest access so far, so wide accesses cost one cell each.
class RaceTracker {
public:
  struct Cell {
    Stamp writer;
    /// Two are enough: any writer differs from one of them.
    Stamp reader, otherReader;
  };

  /// Forgets every access, and covers `size` bytes.
  void reset(uint32_t size);

  /// Notes an aligned read, or faults on a race. Returns whether the launch has
  /// written all of the bytes.
  bool read(const ThreadOrder &order, uint32_t thread, uint32_t offset,
            uint32_t size) {
    bool isWritten = true;
    for (Cell &cell : select(offset, size)) {
      if (order.races(cell.writer, thread))
        reportRace("read", "written", cell.writer);
      isWritten &= static_cast<bool>(cell.writer);
      (order.races(cell.reader, thread) ? cell.otherReader : cell.reader) =
          order.getStamp(thread);
    }
    return isWritten;
  }

  /// Notes an aligned write, or faults on a race. Threads may write the same
  /// value to one place.
  void write(const ThreadOrder &order, uint32_t thread, uint32_t offset,
             uint32_t size, bool changesValue) {
    for (Cell &cell : select(offset, size)) {
      if (changesValue && order.races(cell.writer, thread))
        reportRace("written", "given a different value", cell.writer);
      for (Stamp reader : {cell.reader, cell.otherReader})
        if (order.races(reader, thread))
          reportRace("written", "read", reader);
      cell.writer = order.getStamp(thread);
    }
  }

  const std::vector<Cell> &getCells() const { return cells; }
  uint32_t getCellBytes() const { return 1 << cellShift; }

private:
  std::span<Cell> select(uint32_t offset, uint32_t size) {
    if (size < getCellBytes())
      refine(size);
    return {&cells[offset >> cellShift], size >> cellShift};
  }
  void refine(uint32_t cellBytes);
  [[noreturn]] static void reportRace(const char *now, const char *before,
                                      Stamp other);

  std::vector<Cell> cells;
  unsigned cellShift = 0;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_RACETRACKER_H
