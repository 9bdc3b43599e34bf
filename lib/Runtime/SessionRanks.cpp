//===- SessionRanks.cpp - The ranks of a session that run in this process -===//

#include "lib/Runtime/SessionRanks.h"

#include "lib/Runtime/Cpu/Cores.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Target.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

constexpr int64_t maxThreads = 4096;

static int64_t chooseThreads(const LoadOptions &options, int64_t rankCount,
                             int64_t coreSharers) {
  if (rankCount > maxThreads)
    fail("{} ranks are too many for one process, which runs at most {}",
         rankCount, maxThreads);
  int64_t limit = maxThreads / rankCount;
  int64_t threads = options.threads.value_or(
      std::clamp<int64_t>(countUsableCores() / coreSharers, 1, limit));
  if (threads < 1 || threads > limit)
    fail("the number of threads for each rank must be from 1 to {}, not {}",
         limit, threads);
  return threads;
}

static RankShare findShare(const LoadOptions &options, int64_t total) {
  int64_t localSize = options.localSize.value_or(1);
  if (localSize < 1 || options.localRank.value_or(0) < 0)
    fail("the local size must be above zero, and the local rank not below");
  RankShare share{
      .total = total, .count = total, .coreSharers = total * localSize};
  if (options.job) {
    ProcessGroup &group = options.job->getGroup();
    share = {&group, total, group.getRank(), 1, group.getCoreSharers()};
    share.localRank = group.getLocalRank();
    // Where the job's processes have cores of their own, so have the others.
    if (share.coreSharers == std::ssize(group.getHostRanks()))
      share.coreSharers = std::max(share.coreSharers, localSize);
  }
  share.localRank = options.localRank.value_or(share.localRank);
  share.threadsEach = chooseThreads(options, share.count, share.coreSharers);
  return share;
}

static std::unique_ptr<Target> openTarget(const std::string &name,
                                          const RankShare &share,
                                          const LoadOptions &options) {
  if (name == "cuda")
    return openCudaTarget(share, options.devices);
  if (name != "cpu")
    fail("the bundle is for the target '{}', and this runtime has only 'cpu' "
         "and 'cuda'",
         name);
  if (!options.devices.empty())
    fail("GPUs were chosen, but the bundle is for the CPU");
  return openCpuTarget(share);
}

SessionRanks::SessionRanks(const fb::BundleT &bundle,
                           const LoadOptions &options)
    : targetName(bundle.target),
      share(findShare(options, std::ssize(bundle.ranks))),
      target(openTarget(targetName, share, options)), ranks(share.count),
      threads(share.count) {
  try {
    run([&](int64_t index, const auto &) {
      ranks[index].emplace(Rank{target->makeDevice(share.first + index)});
    });
  } catch (...) {
    stop();
    throw;
  }
}

SessionRanks::~SessionRanks() { stop(); }

void SessionRanks::stop() {
  run([&](int64_t index, const auto &) { ranks[index].reset(); });
}

void SessionRanks::checkFits(const fb::BundleT &bundle) const {
  if (bundle.target != targetName || std::ssize(bundle.ranks) != share.total)
    fail("the bundle is for {} ranks on '{}', but its session has {} on '{}'",
         bundle.ranks.size(), bundle.target, share.total, targetName);
}

/// All ranks disconnect before any waits for its device, as that may need them
/// all.
void SessionRanks::disconnect() {
  ++disconnections;
  run([&](int64_t index, const auto &) {
    ignoreFailure([&] { get(index).device->disconnect(); });
  });
  run([&](int64_t index, const auto &) {
    ignoreFailure([&] { get(index).device->synchronize(); });
  });
}

std::vector<std::byte> SessionRanks::copyToHost(const InputTensor &tensor) {
  std::vector<std::byte> bytes(tensor.bytes.size());
  std::unique_ptr<BorrowedMemory> borrowed =
      target->borrow(std::vector{tensor});
  run([&](int64_t index, const auto &) {
    if (index != 0)
      return;
    Device &device = *ranks.front()->device;
    borrowed->await(device);
    device.copy(bytes.data(), tensor.bytes.data(), StridedCopy(bytes.size()));
    device.synchronize();
  });
  return bytes;
}

} // namespace suffuse::runtime
