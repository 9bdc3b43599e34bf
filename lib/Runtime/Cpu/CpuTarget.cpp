//===- CpuTarget.cpp - Puts ranks on cores and picks their transport ------===//

#include "lib/Runtime/Cpu/CpuTarget.h"

#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cpu/CpuDevice.h"
#include "lib/Runtime/Cpu/MemoryCheck.h"
#include "lib/Runtime/Cpu/Team.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Job/ProcessNetwork.h"

#include <numeric>

namespace suffuse::runtime {

namespace {
class CpuTarget final : public Target {
public:
  explicit CpuTarget(const RankShare &ranks) : ranks(ranks) {
    if (ranks.threadsEach > 1)
      checkRoomForThreads(ranks.count * ranks.threadsEach);
  }

  std::unique_ptr<Device> makeDevice(int64_t rank) override {
    takeShareOfCores(rank - ranks.first, ranks.count, ranks.threadsEach);
    return makeCpuDevice(ranks.threadsEach);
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
