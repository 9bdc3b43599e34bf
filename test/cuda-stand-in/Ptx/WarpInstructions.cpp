//===- WarpInstructions.cpp - Control flow and exchange in a warp ---------===//

#include "test/cuda-stand-in/Core/Floats.h"
#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Warp.h"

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

/// D = A * B + C, with A of 16 x 16 and B of 16 x 8, as the PTX manual's
/// "Matrix Fragments for mma.m16n8k16" deals them to the lanes.
template <auto Decode>
void multiplyMatrices(Warp &warp, const Instruction &instruction,
                      LaneMask mask) {
  if (mask != allLanes)
    fail(CUDA_ERROR_LAUNCH_FAILED, "mma needs all 32 lanes together");
  enum Fragment { D = 0, A = 4, B = 8, C = 10 };
  auto read = [&](int operand, int lane) -> uint32_t {
    return warp[instruction.operands[operand]][lane];
  };
  float a[16][16], b[16][8];
  for (int lane = 0; lane < warpSize; ++lane) {
    int group = lane / 4, pair = lane % 4 * 2;
    for (int i = 0; i < 8; ++i)
      a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] =
          Decode(read(A + i / 2, lane) >> i % 2 * 16);
    for (int i = 0; i < 4; ++i)
      b[pair + i % 2 + i / 2 * 8][group] =
          Decode(read(B + i / 2, lane) >> i % 2 * 16);
  }
  std::array<Lanes<uint64_t>, 4> results;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < warpSize; ++lane) {
      auto sum = std::bit_cast<float>(read(C + i, lane));
      for (int k = 0; k < 16; ++k)
        sum += a[lane / 4 + i / 2 * 8][k] * b[k][lane % 4 * 2 + i % 2];
      results[i][lane] = std::bit_cast<uint32_t>(sum);
    }
  }
  for (int i = 0; i < 4; ++i)
    warp.write(instruction.operands[D + i], results[i], mask);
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
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "4424",
     multiplyMatrices<decodeF16>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "4424",
     multiplyMatrices<decodeBf16>},
    {"activemask.b32", "t", getActiveMask},
};

} // namespace

std::span<const InstructionForm> getWarpForms() { return forms; }

} // namespace suffuse::standin
