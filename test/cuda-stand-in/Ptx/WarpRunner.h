//===- WarpRunner.h - Steps a warp through divergent control flow ---------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARPRUNNER_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARPRUNNER_H

#include "test/cuda-stand-in/Ptx/Warp.h"

namespace suffuse::standin {

class WarpRunner {
public:
  Warp &getWarp() { return warp; }

  void start(LaneMask lanes);
  /// Runs until all lanes have exited or stand at one block barrier.
  void run();

  /// After `run`, the barrier that was reached, if any.
  const Instruction *getBarrier() const;
  void passBarrier() { ++groups.front().next; }
  LaneMask getExitedLanes() const { return launched & ~live; }
  /// The instruction that ran or was reached last, to locate a fault.
  const Instruction &getLatest() const { return *latest; }

private:
  /// Lanes that are at the same instruction.
  struct Group {
    uint32_t next;
    LaneMask lanes;
  };

  const Instruction &getNext(const Group &group) const {
    return warp.block->kernel.instructions[group.next];
  }
  void add(uint32_t next, LaneMask lanes);
  LaneMask applyGuard(const Instruction &instruction, LaneMask lanes) const;
  LaneMask findMissingMembers(const Group &group);
  bool isReady(const Group &group);
  void advance(Group group, uint32_t rankLimit);
  void branch(const Instruction &instruction, LaneMask lanes);
  void checkConvergence();

  Warp warp;
  std::vector<Group> groups;
  LaneMask launched = 0;
  LaneMask live = 0;
  const Instruction *latest = nullptr;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_WARPRUNNER_H
