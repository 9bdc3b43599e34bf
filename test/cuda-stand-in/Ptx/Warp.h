//===- Warp.h - What an instruction can see and change --------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARP_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARP_H

#include "test/cuda-stand-in/Core/Counters.h"
#include "test/cuda-stand-in/Core/Fault.h"
#include "test/cuda-stand-in/Ptx/GlobalMemory.h"

#include <bit>

namespace suffuse::standin {

constexpr LaneMask allLanes = ~LaneMask{0};

using Bytes = std::vector<uint8_t>;

/// What the warps of the running block share.
struct Block {
  const Kernel &kernel;
  const std::vector<Bytes> &arguments;
  GlobalMemory &global;
  KernelCounters &counters;
  /// Both by shared variable.
  std::vector<Bytes> shared;
  std::vector<RaceTracker> sharedTrackers;
  ThreadOrder order;
};

/// Reads one element of a register's value, extended to 64 bits.
class ElementReader {
public:
  explicit ElementReader(Type type, unsigned element = 0)
      : shift(type.bits * element), mask(type.getMask()),
        signBit(type.isSigned() ? uint64_t{1} << (type.bits - 1) : 0) {}

  uint64_t operator()(uint64_t bits) const {
    return ((bits >> shift & mask) ^ signBit) - signBit;
  }

private:
  uint64_t shift, mask, signBit;
};

/// A cp.async that some lanes have begun and not yet waited for.
struct AsyncCopy {
  LaneMask lanes = 0;
  Lanes<uint64_t> targets;
  int64_t offset = 0;
  /// How many groups each lane had committed before it.
  Lanes<uint32_t> groups;
  /// Those of all lanes, one after the other.
  Bytes bytes;
};

struct Warp {
  /// Every register has 64 bits, and readers ignore those above their type. So
  /// one handler serves all widths, as a loop that the compiler vectorises.
  const Lanes<uint64_t> &operator[](const Operand &operand) const {
    return registers[operand.index];
  }

  void write(const Operand &operand, const Lanes<uint64_t> &values,
             LaneMask mask) {
    Lanes<uint64_t> &target = registers[operand.index];
    if (mask == allLanes) {
      target = values;
      return;
    }
    for (uint64_t lane = 0; lane < warpSize; ++lane)
      target[lane] = uint64_t{mask} >> lane & 1 ? values[lane] : target[lane];
  }

  /// Calls `body` for each lane in `mask`, so that a fault names its thread.
  template <typename Body>
  void forEachLane(LaneMask mask, Body body) {
    for (; mask; mask &= mask - 1) {
      currentLane = std::countr_zero(mask);
      body(currentLane);
    }
  }

  uint32_t getThread(unsigned lane) const { return index * warpSize + lane; }

  Block *block = nullptr;
  unsigned index = 0;
  Lanes<uint64_t> *registers = nullptr;
  /// By local variable, the copies of all lanes one after the other.
  std::vector<Bytes> locals;
  unsigned currentLane = 0;
  std::vector<AsyncCopy> copies;
  Lanes<uint32_t> committedGroups = {};
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARP_H
