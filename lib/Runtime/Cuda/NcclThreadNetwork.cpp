//===- NcclThreadNetwork.cpp - NCCL between the ranks of one process ------===//

#include "lib/Runtime/Comm/Doorbell.h"
#include "lib/Runtime/Cuda/NcclCommunicator.h"
#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

namespace suffuse::runtime {

/// Many times what a large machine takes.
constexpr Seconds connectionTime{300};

namespace {
struct alignas(64) Member {
  /// For each other rank: four times the meetings with it that this one has
  /// come to. The other may still be in the last but one, so a bit for each of
  /// the last two says whether this rank was ready.
  std::vector<std::atomic<uint64_t>> arrivals;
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

  bool meet(std::span<const Contact> contacts, bool isReady) override {
    for (const Contact &contact : contacts) {
      uint64_t last = self.arrivals[contact.peer], count = last / 4 + 1;
      uint64_t bit = 1 << count % 2;
      self.arrivals[contact.peer] =
          4 * count + (last % 4 & ~bit) + (isReady ? bit : 0);
      members[contact.peer].doorbell.ring();
    }
    for (auto [peer, exchange] : contacts) {
      uint64_t count = self.arrivals[peer] / 4;
      const auto &theirs = members[peer].arrivals[getGpu().getRank()];
      if (!self.doorbell.waitUntil([&] { return theirs / 4 >= count; }, limit,
                                   maySpin))
        throw MissingPeer{exchange, peer};
      isReady &= (theirs >> count % 2 & 1) != 0;
    }
    return isReady;
  }

private:
  std::span<Member> members;
  Member &self;
  bool maySpin;
};

class NcclThreadNetwork final : public Network {
public:
  NcclThreadNetwork(const fb::BundleT &bundle, bool maySpin)
      : bundle(bundle), members(bundle.ranks.size()), maySpin(maySpin) {
    for (Member &member : members)
      member.arrivals = std::vector<std::atomic<uint64_t>>(members.size());
  }

  std::unique_ptr<Communicator> connect(int64_t rank, Device &device,
                                        Executable &executable) override {
    return std::make_unique<ThreadCommunicator>(bundle, rank, device,
                                                executable, members, maySpin);
  }

  void open() override;

private:
  /// Has all ranks do `begin` in one group, and waits until NCCL has done that.
  void runOnAll(std::string_view function, std::string_view subject,
                const std::function<void(NcclCommunicator &)> &begin) const;

  const fb::BundleT &bundle;
  std::vector<Member> members;
  bool maySpin;
};
} // namespace

void NcclThreadNetwork::runOnAll(
    std::string_view function, std::string_view subject,
    const std::function<void(NcclCommunicator &)> &begin) const {
  members.front().communicator->getConnection().beginGroup(subject, [&] {
    for (const Member &member : members)
      begin(*member.communicator);
  });
  auto areReady = [&] {
    bool areAll = true;
    for (const Member &member : members)
      areAll &= member.communicator->getConnection().isReady(function, subject);
    return areAll;
  };
  if (!pollUntil(areReady, {connectionTime}))
    fail("waited {:g} s for NCCL to connect {}", connectionTime.count(),
         subject);
}

/// One thread connects all ranks, so a failure strands nobody.
void NcclThreadNetwork::open() {
  std::vector<int> ordinals;
  for (Member &member : members) {
    std::ranges::fill(member.arrivals, 0);
    ordinals.push_back(member.communicator->getGpu().getOrdinal());
  }
  if (!hasTraffic(bundle))
    return;

  const NcclApi &nccl = NcclApi::get();
  const Gpu &gpu = members.front().communicator->getGpu();
  std::string subject = fmt::format("GPUs {}", fmt::join(ordinals, ", "));
  try {
    if (!members.front().communicator->getConnection().get()) {
      ncclUniqueId id{};
      gpu.callFor(subject, nccl.ncclGetUniqueId, &id);
      runOnAll(nccl.ncclCommInitRankConfig.name, subject,
               [&](NcclCommunicator &each) {
                 each.getConnection().join(id, std::ssize(members));
               });
    }
    runOnAll(nccl.ncclGroupEnd.name, subject, &NcclCommunicator::greetPeers);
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
