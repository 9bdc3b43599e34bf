//===- RaceTracker.cpp - Finds unordered accesses by two threads ----------===//

#include "test/cuda-stand-in/Ptx/RaceTracker.h"
#include "test/cuda-stand-in/Core/Fault.h"

#include <bit>

namespace suffuse::standin {

void RaceTracker::reset(uint32_t size) {
  cellShift = std::countr_zero(maxAccessBytes);
  cells.assign((size + maxAccessBytes - 1) / maxAccessBytes, {});
}

void RaceTracker::refine(uint32_t cellBytes) {
  unsigned steps = cellShift - std::countr_zero(cellBytes);
  cells.resize(cells.size() << steps);
  for (size_t index = cells.size(); index-- > 0;)
    cells[index] = cells[index >> steps];
  cellShift -= steps;
}

void RaceTracker::reportRace(const char *now, const char *before, Stamp other) {
  fail(CUDA_ERROR_LAUNCH_FAILED,
       "race: {} here, and {} by thread {} of block {} with no barrier between",
       now, before, uint32_t{other.thread}, other.block);
}

} // namespace suffuse::standin
