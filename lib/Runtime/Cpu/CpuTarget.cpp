//===- CpuTarget.cpp - Ranks on cores, with kernels and oneDNN ------------===//

#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cpu/Cores.h"
#include "lib/Runtime/Cpu/MemoryCheck.h"
#include "lib/Runtime/Cpu/OneDnn.h"
#include "lib/Runtime/Cpu/TaskDealer.h"
#include "lib/Runtime/Cpu/Team.h"
#include "lib/Runtime/Device.h"
#include "lib/Runtime/HostCode.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Job/ProcessNetwork.h"
#include "lib/Runtime/Target.h"
#include "lib/Support/Fail.h"

#include <chrono>
#include <numeric>

namespace suffuse::runtime {

/// Below this, a copy takes no longer than waking the team.
constexpr int64_t parallelCopyBytes = 512 << 10;

namespace {
class CpuExecutable final : public Executable {
public:
  CpuExecutable(const fb::BundleT &bundle, const HostCode &hostCode, Team &team,
                PreparedValues &prepared)
      : dealer(team), oneDnn(team, prepared) {
    for (const auto &kernel : bundle.kernels)
      kernels.push_back({hostCode.getFunction<KernelFunction>(kernel->symbol),
                         kernel->tasks});
  }

  void launch(int64_t index, std::span<void *> buffers) override {
    const Kernel &kernel = kernels[index];
    dealer.run(kernel.tasks, [&](int64_t begin, int64_t end) {
      kernel.function(buffers.data(), begin, end);
    });
  }

  std::unique_ptr<LibraryCall> makeCall(const fb::LibraryCallT &call) override {
    return visitCall(call,
                     [&](const auto &view) { return oneDnn.makeCall(view); });
  }

  void acquire() override { oneDnn.acquire(); }
  void release(Release what) override { oneDnn.release(what); }

private:
  using KernelFunction = void(void **buffers, int64_t begin, int64_t end);
  struct Kernel {
    KernelFunction *function;
    int64_t tasks;
  };

  TaskDealer dealer;
  std::vector<Kernel> kernels;
  OneDnn oneDnn;
};

/// Of its threads, the one that makes it is the first.
class CpuDevice final : public Device {
public:
  CpuDevice(const RankShare &ranks, int64_t rank) : team(ranks.threadsEach) {
    team.run([&](int64_t) {
      leaveOpenMpPlace();
      takeShareOfCores(rank - ranks.first, ranks.count, ranks.threadsEach);
    });
    if (int64_t stack = team.findSmallestStack(); stack < kernelStackBytes)
      fail("kernels need threads with stacks of {} KiB, but one has {} KiB; "
           "raise 'ulimit -s', and OMP_STACKSIZE if that is set",
           kernelStackBytes >> 10, stack >> 10);
  }

  std::unique_ptr<Executable> load(const fb::BundleT &bundle,
                                   const HostCode &hostCode) override {
    return std::make_unique<CpuExecutable>(bundle, hostCode, team,
                                           getPreparedValues());
  }

  Allocation allocate(int64_t bytes) override {
    return allocateHostMemory(bytes);
  }

  bool canAddress(const void *, int64_t) const override { return true; }

  void copy(std::byte *target, const std::byte *source,
            const StridedCopy &plan) override {
    if (team.getSize() == 1 || plan.getByteCount() < parallelCopyBytes)
      return plan.run(target, source);
    team.run([&](int64_t member) {
      plan.getPart(member, team.getSize()).run(target, source);
    });
  }

  double time(const std::function<void()> &work) override {
    auto begin = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         begin)
        .count();
  }

  // All work is finished when its call returns.
  void synchronize() override {}

private:
  Team team;
};

class CpuTarget final : public Target {
public:
  explicit CpuTarget(const RankShare &ranks) : ranks(ranks) {
    if (ranks.threadsEach > 1)
      checkRoomForThreads(ranks.count * ranks.threadsEach);
  }

  std::unique_ptr<Device> makeDevice(int64_t rank) override {
    return std::make_unique<CpuDevice>(ranks, rank);
  }

  std::unique_ptr<Network> makeNetwork(const fb::BundleT &bundle) override {
    std::vector<int64_t> own(ranks.count);
    std::iota(own.begin(), own.end(), ranks.first);
    checkHostMemory(bundle, ranks.group ? ranks.group->getHostRanks() : own,
                    own);

    bool maySpin = ranks.coreSharers * ranks.threadsEach <= countUsableCores();
    if (ranks.group)
      return makeProcessNetwork(bundle, *ranks.group, /*isHostMemory=*/true,
                                maySpin);
    return std::make_unique<ThreadNetwork>(bundle, maySpin);
  }

private:
  RankShare ranks;
};
} // namespace

std::unique_ptr<Target> openCpuTarget(const RankShare &ranks) {
  return std::make_unique<CpuTarget>(ranks);
}

} // namespace suffuse::runtime
