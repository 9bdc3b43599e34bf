//===- WarpInstructions.cpp - Control flow and exchange in a warp ---------===//

#include "test/cuda/Ptx/InstructionTable.h"
#include "test/cuda/Ptx/Warp.h"

namespace suffuse::standin {
namespace {

LaneMask getMembers(const Warp &warp, const Instruction &instruction,
                    unsigned lane) {
  return warp[instruction.operands.back()][lane];
}

enum class Shuffle { Up, Down, Butterfly, Index };

template <Shuffle Mode>
void shuffle(Warp &warp, const Instruction &instruction, LaneMask mask) {
  const std::vector<Operand> &operands = instruction.operands;
  Lanes<uint64_t> values = {}, inRange = {};
  warp.forEachLane(mask, [&](int lane) {
    int distance = warp[operands[2]][lane] & 31;
    int clamp = warp[operands[3]][lane] & 31;
    int segment = warp[operands[3]][lane] >> 8 & 31;
    int bound = (lane & segment) | (clamp & ~segment);
    int source = Mode == Shuffle::Up     ? lane - distance
                 : Mode == Shuffle::Down ? lane + distance
                 : Mode == Shuffle::Butterfly
                     ? lane ^ distance
                     : (lane & segment) | (distance & ~segment);
    inRange[lane] = Mode == Shuffle::Up ? source >= bound : source <= bound;
    if (!inRange[lane])
      source = lane;
    if (!((mask & getMembers(warp, instruction, lane)) >> source & 1))
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "divergent shuffle: it reads lane {}, which takes no part", source);
    values[lane] = warp[operands[1]][source];
  });
  warp.write(operands[0], values, mask);
  if (instruction.secondResult)
    warp.write(*instruction.secondResult, inRange, mask);
}

uint64_t ballot(LaneMask ayes, LaneMask) { return ayes; }
uint64_t isAny(LaneMask ayes, LaneMask) { return ayes != 0; }
uint64_t isAll(LaneMask ayes, LaneMask voters) { return ayes == voters; }
uint64_t isUniform(LaneMask ayes, LaneMask voters) {
  return ayes == 0 || ayes == voters;
}

template <auto Tally>
void vote(Warp &warp, const Instruction &instruction, LaneMask mask) {
  LaneMask ayes = 0;
  warp.forEachLane(mask, [&](unsigned lane) {
    ayes |= (warp[instruction.operands[1]][lane] & 1) << lane;
  });
  Lanes<uint64_t> results = {};
  warp.forEachLane(mask, [&](unsigned lane) {
    LaneMask voters = mask & getMembers(warp, instruction, lane);
    results[lane] = Tally(ayes & voters, voters);
  });
  warp.write(instruction.operands[0], results, mask);
}

void getActiveMask(Warp &warp, const Instruction &instruction, LaneMask mask) {
  Lanes<uint64_t> results;
  results.fill(mask);
  warp.write(instruction.operands[0], results, mask);
}

void synchroniseWarp(Warp &warp, const Instruction &, LaneMask) {
  warp.block->order.passWarpBarrier(warp.index);
}

void trap(Warp &warp, const Instruction &, LaneMask mask) {
  warp.currentLane = std::countr_zero(mask);
  fail(CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped");
}

constexpr InstructionForm forms[] = {
    {"bra.[uni]", "l", nullptr, Flow::Branch},
    {"brx.idx.[uni]", "ul", nullptr, Flow::Branch},
    {"ret|exit.[uni]", "", nullptr, Flow::Exit},
    {"trap", "", trap},
    {"bar|barrier.[cta].sync.[aligned]", "u", nullptr, Flow::BlockBarrier},
    {"bar.warp.sync", "u", synchroniseWarp, Flow::WarpSync},
    {"shfl.sync.up.b32", "t|tuuu", shuffle<Shuffle::Up>, Flow::WarpSync},
    {"shfl.sync.down.b32", "t|tuuu", shuffle<Shuffle::Down>, Flow::WarpSync},
    {"shfl.sync.bfly.b32", "t|tuuu", shuffle<Shuffle::Butterfly>,
     Flow::WarpSync},
    {"shfl.sync.idx.b32", "t|tuuu", shuffle<Shuffle::Index>, Flow::WarpSync},
    {"vote.sync.ballot.b32", "tpu", vote<ballot>, Flow::WarpSync},
    {"vote.sync.any.pred", "tpu", vote<isAny>, Flow::WarpSync},
    {"vote.sync.all.pred", "tpu", vote<isAll>, Flow::WarpSync},
    {"vote.sync.uni.pred", "tpu", vote<isUniform>, Flow::WarpSync},
    {"activemask.b32", "t", getActiveMask},
};

} // namespace

std::span<const InstructionForm> getWarpForms() { return forms; }

} // namespace suffuse::standin
