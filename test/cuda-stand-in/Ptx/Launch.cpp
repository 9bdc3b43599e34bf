//===- Launch.cpp - Runs a kernel over a grid -----------------------------===//

#include "test/cuda-stand-in/Ptx/Launch.h"
#include "test/cuda-stand-in/Ptx/WarpRunner.h"

#include <fmt/ranges.h>

namespace suffuse::standin {
namespace {

Dim3 unflatten(uint64_t index, const Dim3 &size) {
  return {static_cast<uint32_t>(index % size[0]),
          static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

struct alignas(64) Register {
  Lanes<uint64_t> lanes;
};

/// Storage that launches take turns to use, since clearing it would cost more
/// than a small launch does.
Lanes<uint64_t> *getRegisterStorage(size_t count) {
  static auto &storage = *new std::vector<Register>;
  storage.resize(std::max(storage.size(), count));
  return &storage.front().lanes;
}

class GridRunner {
public:
  GridRunner(Block &block, const Launch &launch)
      : block(block), kernel(block.kernel), launch(launch),
        threadCount(getVolume(launch.blockSize)),
        runners((threadCount + warpSize - 1) / warpSize),
        threadIds(runners.size()) {
    for (const Variable &variable : kernel.sharedVariables)
      block.shared.emplace_back(variable.size ? variable.size
                                              : launch.dynamicSharedBytes);
    block.sharedTrackers.resize(block.shared.size());

    // Without barriers each warp runs to its end, so one set of registers,
    // which then stays in the cache, serves them all.
    bool hasBarrier =
        std::ranges::count(kernel.instructions, Flow::BlockBarrier,
                           &Instruction::flow) > 0;
    size_t stride = hasBarrier ? kernel.registerCount : 0;
    Lanes<uint64_t> *registers = getRegisterStorage(
        kernel.registerCount + stride * (runners.size() - 1));
    for (unsigned index = 0; index < runners.size(); ++index) {
      prepareWarp(index, registers + index * stride);
      if (index == 0 || hasBarrier)
        fillConstants(registers + index * stride);
    }
  }

  void runBlock(uint64_t index) {
    blockId = unflatten(index, launch.gridSize);
    block.order.startBlock(index);
    for (size_t variable = 0; variable < block.shared.size(); ++variable)
      block.sharedTrackers[variable].reset(block.shared[variable].size() +
                                           maxAccessBytes);
    for (WarpRunner &runner : runners) {
      start(runner);
      locateFaults(runner, [&] { runner.run(); });
    }
    while (meetAtBarrier()) {
      block.order.passBlockBarrier();
      for (WarpRunner &runner : runners) {
        runner.passBarrier();
        locateFaults(runner, [&] { runner.run(); });
      }
    }
  }

private:
  void prepareWarp(unsigned index, Lanes<uint64_t> *registers) {
    Warp &warp = runners[index].getWarp();
    warp = {&block, index, registers};
    for (const Variable &variable : kernel.localVariables)
      warp.locals.emplace_back(variable.size * warpSize, 0xff);
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      Dim3 id = unflatten(warp.getThread(lane), launch.blockSize);
      for (unsigned axis = 0; axis < 3; ++axis)
        threadIds[index][axis][lane] = id[axis];
    }
  }

  void fillConstants(Lanes<uint64_t> *registers) const {
    for (auto [index, value] : kernel.constants)
      registers[index].fill(value);
    for (unsigned axis = 0; axis < 3; ++axis) {
      registers[BlockSize + axis].fill(launch.blockSize[axis]);
      registers[GridSize + axis].fill(launch.gridSize[axis]);
    }
    for (unsigned lane = 0; lane < warpSize; ++lane)
      registers[LaneId][lane] = lane;
  }

  void start(WarpRunner &runner) const {
    Warp &warp = runner.getWarp();
    for (unsigned axis = 0; axis < 3; ++axis) {
      warp.registers[ThreadId + axis] = threadIds[warp.index][axis];
      warp.registers[BlockId + axis].fill(blockId[axis]);
    }
    warp.copies.clear();
    unsigned lanes = std::min(warpSize, threadCount - warp.getThread(0));
    runner.start(allLanes >> (warpSize - lanes));
  }

  /// Whether the block stands at a barrier, which every thread must reach.
  bool meetAtBarrier() {
    auto waiting = std::ranges::find_if(runners, &WarpRunner::getBarrier);
    if (waiting == runners.end())
      return false;
    locateFaults(*waiting, [&] {
      for (WarpRunner &other : runners) {
        const Warp &warp = other.getWarp();
        if (LaneMask exited = other.getExitedLanes())
          fail(CUDA_ERROR_LAUNCH_FAILED,
               "divergent barrier: thread {} has exited",
               warp.getThread(std::countr_zero(exited)));
        if (other.getBarrier() != waiting->getBarrier())
          fail(CUDA_ERROR_LAUNCH_FAILED,
               "divergent barrier: warp {} waits at line {}", warp.index,
               other.getBarrier()->line);
      }
    });
    return true;
  }

  template <typename Body>
  void locateFaults(WarpRunner &runner, Body body) const {
    try {
      body();
    } catch (const Fault &fault) {
      const Warp &warp = runner.getWarp();
      Dim3 threadId =
          unflatten(warp.getThread(warp.currentLane), launch.blockSize);
      throw fault.within(
          fmt::format("PTX line {} ({}), block ({}), thread ({})",
                      runner.getLatest().line, runner.getLatest().mnemonic,
                      fmt::join(blockId, ","), fmt::join(threadId, ",")));
    }
  }

  Block &block;
  const Kernel &kernel;
  const Launch &launch;
  unsigned threadCount;
  std::vector<WarpRunner> runners;
  std::vector<std::array<Lanes<uint64_t>, 3>> threadIds;
  Dim3 blockId = {};
};

} // namespace

void runKernel(const Kernel &kernel, const Launch &launch, Memory &memory,
               const Operation &operation, KernelCounters &counters) {
  ++counters.launches;
  GlobalMemory global(memory, operation);
  Block block{kernel, launch.arguments, global, counters};
  GridRunner runner(block, launch);
  for (uint64_t index = 0; index < getVolume(launch.gridSize); ++index)
    runner.runBlock(index);
  global.recordAccesses(counters);
}

} // namespace suffuse::standin
