//===- NcclJobNetwork.cpp - NCCL between the processes of a job -----------===//

#include "lib/Runtime/Cuda/NcclCommunicator.h"
#include "lib/Runtime/Job/Requests.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

namespace {
class JobCommunicator final : public NcclCommunicator {
public:
  JobCommunicator(const fb::BundleT &bundle, ProcessGroup &job, Device &device,
                  Executable &executable, bool maySpin)
      : NcclCommunicator(bundle, job.getRank(), device, executable),
        requests(job), answers(job.getSize()), maySpin(maySpin) {}

  void abandon() override {
    requests.withdraw();
    requests.awaitWithdrawal();
    NcclCommunicator::abandon();
  }

  bool meet(std::span<const Contact> contacts, bool isReady) override {
    // A send that is given up may still read its byte.
    static constexpr std::array words = {std::byte{0}, std::byte{1}};
    for (auto [peer, exchange] : contacts) {
      requests.receive(peer, exchange, {&answers[peer], 1});
      requests.send(peer, exchange, {&words[isReady], 1});
    }
    if (std::optional<int64_t> peer = requests.wait(limit, maySpin))
      throw MissingPeer{
          std::ranges::find(contacts, *peer, &Contact::peer)->exchange, *peer};
    for (const Contact &contact : contacts)
      isReady &= answers[contact.peer] == words[1];
    return isReady;
  }

private:
  Requests requests;
  /// By rank.
  std::vector<std::byte> answers;
  bool maySpin;
};

class NcclJobNetwork final : public Network {
public:
  NcclJobNetwork(const fb::BundleT &bundle, ProcessGroup &job, bool maySpin)
      : bundle(bundle), job(job), maySpin(maySpin) {}

  std::unique_ptr<Communicator> connect(int64_t, Device &device,
                                        Executable &executable) override {
    auto made = std::make_unique<JobCommunicator>(bundle, job, device,
                                                  executable, maySpin);
    communicator = made.get();
    return made;
  }

  void open() override;

private:
  void initialise();
  void awaitNccl(std::string_view function) const;

  const fb::BundleT &bundle;
  ProcessGroup &job;
  bool maySpin;
  JobCommunicator *communicator = nullptr;
};
} // namespace

void NcclJobNetwork::awaitNccl(std::string_view function) const {
  auto isReady = [&] {
    job.checkForAlarm();
    return communicator->getConnection().isReady(function, "");
  };
  if (!pollUntil(isReady, {job.getTimeout()}))
    fail("rank {} waited {:g} s for NCCL to connect", job.getRank(),
         job.getTimeout().count());
}

void NcclJobNetwork::initialise() {
  const NcclApi &nccl = NcclApi::get();
  const Gpu &gpu = communicator->getGpu();
  ncclUniqueId id{};
  Barrier barrier{.purpose = "start NCCL", .sharesNotes = true};
  if (job.getRank() == 0) {
    gpu.call(nccl.ncclGetUniqueId, &id);
    barrier.note.assign(id.internal, sizeof id.internal);
  }
  job.await(barrier).front().copy(id.internal, sizeof id.internal);
  communicator->getConnection().join(id, job.getSize());
  awaitNccl(nccl.ncclCommInitRankConfig.name);
}

void NcclJobNetwork::open() {
  if (!hasTraffic(bundle))
    return;
  if (!communicator->getConnection().get())
    initialise();
  job.await({.purpose = "connect through NCCL"});
  communicator->getConnection().beginGroup("",
                                           [&] { communicator->greetPeers(); });
  awaitNccl(NcclApi::get().ncclGroupEnd.name);
}

std::unique_ptr<Network> makeNcclJobNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job, bool maySpin) {
  return std::make_unique<NcclJobNetwork>(bundle, job, maySpin);
}

} // namespace suffuse::runtime
