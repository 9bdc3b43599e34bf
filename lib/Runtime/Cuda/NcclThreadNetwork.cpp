//===- NcclThreadNetwork.cpp - NCCL between the ranks of one process ------===//

#include "lib/Runtime/Comm/Doorbell.h"
#include "lib/Runtime/Cuda/NcclCommunicator.h"
#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

namespace suffuse::runtime {

namespace {
struct alignas(64) Member {
  /// For each exchange, the barriers that the rank has come to.
  std::vector<std::atomic<uint64_t>> barriers;
  Doorbell doorbell;
  NcclCommunicator *communicator = nullptr;
};

class ThreadCommunicator final : public NcclCommunicator {
public:
  ThreadCommunicator(const fb::BundleT &bundle, int64_t rank, Device &device,
                     Executable &executable, std::span<Member> members,
                     bool maySpin)
      : NcclCommunicator(bundle, rank, device, executable), members(members),
        self(members[rank]), maySpin(maySpin) {
    self.communicator = this;
  }

private:
  void awaitPeers(int64_t exchange, std::span<const int64_t> peers) override {
    uint64_t barrier = ++self.barriers[exchange];
    for (int64_t peer : peers)
      members[peer].doorbell.ring();
    for (int64_t peer : peers) {
      auto hasCome = [&] {
        return members[peer].barriers[exchange] >= barrier;
      };
      if (!self.doorbell.waitUntil(hasCome, limit, maySpin))
        throw MissingPeer{exchange, peer};
    }
  }

  std::span<Member> members;
  Member &self;
  bool maySpin;
};

class NcclThreadNetwork final : public Network {
public:
  NcclThreadNetwork(const fb::BundleT &bundle, bool maySpin)
      : bundle(bundle), members(bundle.ranks.size()), maySpin(maySpin) {
    for (Member &member : members)
      member.barriers =
          std::vector<std::atomic<uint64_t>>(bundle.exchanges.size());
  }

  std::unique_ptr<Communicator> connect(int64_t rank, Device &device,
                                        Executable &executable) override {
    return std::make_unique<ThreadCommunicator>(bundle, rank, device,
                                                executable, members, maySpin);
  }

  void open() override;

private:
  const fb::BundleT &bundle;
  std::vector<Member> members;
  bool maySpin;
};
} // namespace

/// One thread connects all ranks, so a failure strands nobody.
void NcclThreadNetwork::open() {
  std::vector<int> ordinals;
  for (Member &member : members) {
    std::ranges::fill(member.barriers, 0);
    ordinals.push_back(member.communicator->getGpu().getOrdinal());
  }
  if (!hasTraffic(bundle))
    return;

  const Gpu &gpu = members.front().communicator->getGpu();
  std::string subject = fmt::format("GPUs {}", fmt::join(ordinals, ", "));
  try {
    if (!members.front().communicator->getConnection().get()) {
      std::vector<ncclComm_t> handles(members.size());
      gpu.callFor(subject, NcclApi::get().ncclCommInitAll, handles.data(),
                  handles.size(), ordinals.data());
      for (size_t rank = 0; rank < members.size(); ++rank)
        members[rank].communicator->getConnection().adopt(handles[rank]);
    }
    runAsGroup(gpu, subject, [&] {
      for (const Member &member : members)
        member.communicator->greetPeers();
    });
  } catch (...) {
    ignoreFailure([&] { gpu.makeCurrent(); });
    throw;
  }
  gpu.makeCurrent();
}

std::unique_ptr<Network> makeNcclThreadNetwork(const fb::BundleT &bundle,
                                               bool maySpin) {
  return std::make_unique<NcclThreadNetwork>(bundle, maySpin);
}

} // namespace suffuse::runtime
