//===- WarpRunner.cpp - Steps a warp through divergent control flow -------===//

#include "test/cuda-stand-in/Ptx/WarpRunner.h"

namespace suffuse::standin {

void WarpRunner::start(LaneMask lanes) {
  launched = live = lanes;
  groups.assign(1, {0, lanes});
}

void WarpRunner::add(uint32_t next, LaneMask lanes) {
  if (!lanes)
    return;
  auto same = std::ranges::find(groups, next, &Group::next);
  if (same == groups.end())
    groups.push_back({next, lanes});
  else
    same->lanes |= lanes;
}

LaneMask WarpRunner::applyGuard(const Instruction &instruction,
                                LaneMask lanes) const {
  if (!instruction.guard)
    return lanes;
  const Lanes<uint64_t> &guard = warp.registers[*instruction.guard];
  uint64_t holds = 0;
  for (uint64_t lane = 0; lane < warpSize; ++lane)
    holds |= (guard[lane] & 1) << lane;
  return lanes & (instruction.isGuardNegated ? ~holds : holds);
}

LaneMask WarpRunner::findMissingMembers(const Group &group) {
  latest = &getNext(group);
  const Lanes<uint64_t> &masks = warp[latest->operands.back()];
  LaneMask members = 0;
  warp.forEachLane(group.lanes, [&](unsigned lane) {
    if (!(masks[lane] >> lane & 1))
      fail(CUDA_ERROR_LAUNCH_FAILED, "the lane is not in its member mask");
    members |= masks[lane];
  });
  return members & live & ~group.lanes;
}

bool WarpRunner::isReady(const Group &group) {
  const Instruction &instruction = getNext(group);
  if (instruction.flow != Flow::WarpSync &&
      instruction.flow != Flow::BlockBarrier)
    return true;
  // Lanes whose guard is false have first to step past it.
  if (applyGuard(instruction, group.lanes) != group.lanes)
    return true;
  return instruction.flow == Flow::WarpSync && !findMissingMembers(group);
}

void WarpRunner::run() {
  while (true) {
    if (groups.size() > 1)
      std::ranges::sort(
          groups, {}, [&](const Group &group) { return getNext(group).rank; });
    auto first = std::ranges::find_if(
        groups, [&](const Group &group) { return isReady(group); });
    if (first == groups.end())
      return checkConvergence();
    Group group = *first;
    auto second = groups.erase(first);
    advance(group, second == groups.end() ? UINT32_MAX : getNext(*second).rank);
  }
}

/// Runs a ready group until it branches, has to wait, or catches up with the
/// group at `rankLimit`.
void WarpRunner::advance(Group group, uint32_t rankLimit) {
  uint32_t first = group.next;
  uint64_t &executed = warp.block->counters.threadInstructions;
  for (;; ++group.next) {
    const Instruction &instruction = getNext(group);
    latest = &instruction;
    bool waits = instruction.flow == Flow::WarpSync ||
                 instruction.flow == Flow::BlockBarrier;
    if (group.next != first && (waits || instruction.rank >= rankLimit))
      return add(group.next, group.lanes);

    LaneMask active = applyGuard(instruction, group.lanes);
    if (waits && active != group.lanes) {
      add(group.next, active);
      return add(group.next + 1, group.lanes & ~active);
    }
    if (!active)
      continue;
    executed += std::popcount(active);
    if (instruction.handler) {
      instruction.handler(warp, instruction, active);
      continue;
    }
    if (instruction.flow == Flow::Exit)
      live &= ~active;
    else
      branch(instruction, active);
    return add(group.next + 1, group.lanes & ~active);
  }
}

void WarpRunner::branch(const Instruction &instruction, LaneMask lanes) {
  if (instruction.operands.empty())
    return add(instruction.targets.front(), lanes);
  warp.forEachLane(lanes, [&](unsigned lane) {
    auto choice = static_cast<uint32_t>(warp[instruction.operands[0]][lane]);
    if (choice >= instruction.targets.size())
      fail(CUDA_ERROR_INVALID_PC, "there is no branch target {}", choice);
    add(instruction.targets[choice], LaneMask{1} << lane);
  });
}

void WarpRunner::checkConvergence() {
  if (groups.empty())
    return;
  latest = &getNext(groups[0]);
  warp.currentLane = std::countr_zero(groups[0].lanes);
  if (groups.size() > 1)
    fail(
        CUDA_ERROR_LAUNCH_FAILED,
        "divergent {}: lanes {:#010x} wait here, and lanes {:#010x} at line {}",
        latest->flow == Flow::BlockBarrier ? "barrier" : "warp instruction",
        groups[0].lanes, groups[1].lanes, getNext(groups[1]).line);
}

const Instruction *WarpRunner::getBarrier() const {
  return groups.empty() ? nullptr : &getNext(groups.front());
}

} // namespace suffuse::standin
