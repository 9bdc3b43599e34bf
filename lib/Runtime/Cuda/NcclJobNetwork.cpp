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
        requests(job), maySpin(maySpin) {}

  void abandon() override {
    requests.withdraw();
    requests.awaitWithdrawal();
    NcclCommunicator::abandon();
  }

private:
  void awaitPeers(int64_t exchange, std::span<const int64_t> peers) override {
    for (int64_t peer : peers) {
      requests.receive(peer, exchange, {});
      requests.send(peer, exchange, {});
    }
    if (std::optional<int64_t> peer = requests.wait(limit, maySpin))
      throw MissingPeer{exchange, *peer};
  }

  Requests requests;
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

  const fb::BundleT &bundle;
  ProcessGroup &job;
  bool maySpin;
  JobCommunicator *communicator = nullptr;
};
} // namespace

/// Nothing interrupts NCCL while it waits for other ranks to connect, so that
/// is left to a thread that can be given up. `call` may use nothing that it
/// does not own once NCCL returns.
static void runWithDeadline(ProcessGroup &job, std::function<void()> call) {
  std::packaged_task<void()> task(std::move(call));
  std::future<void> result = task.get_future();
  std::thread(std::move(task)).detach();
  auto isOver = [&] { return becomesReady(result, {}) || job.isAlarmed(); };
  // A rank that has failed may have done its part first.
  if (pollUntil(isOver, {job.getTimeout()}) && becomesReady(result, answerTime))
    return result.get();
  std::string problem = fmt::format("rank {} waited {:g} s for NCCL to connect",
                                    job.getRank(), job.getTimeout().count());
  JobError error = job.shareFailure(problem, answerTime);
  job.lose(error.what());
  throw error;
}

/// Runs `call`, a function of NCCL that waits for the other ranks.
static void callWithDeadline(ProcessGroup &job, const Gpu &gpu,
                             const char *name,
                             std::function<ncclResult_t()> call) {
  // The thread shares this, in case it outlives everything else.
  auto problem = std::make_shared<std::string>();
  runWithDeadline(job, [&gpu, problem, call = std::move(call)] {
    gpu.makeCurrent();
    if (ncclResult_t status = call(); status != ncclSuccess)
      *problem = describeStatus(status);
  });
  if (!problem->empty())
    gpu.failCall(name, "", *problem);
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

  auto handle = std::make_shared<ncclComm_t>();
  callWithDeadline(
      job, gpu, nccl.ncclCommInitRank.name,
      [&nccl, handle, id, size = job.getSize(), rank = job.getRank()] {
        return nccl.ncclCommInitRank.address(handle.get(), size, id, rank);
      });
  communicator->getConnection().adopt(*handle);
}

void NcclJobNetwork::open() {
  if (!hasTraffic(bundle))
    return;
  if (!communicator->getConnection().get())
    initialise();
  job.await({.purpose = "connect through NCCL"});
  const NcclApi &nccl = NcclApi::get();
  const Gpu &gpu = communicator->getGpu();
  callWithDeadline(job, gpu, nccl.ncclGroupEnd.name,
                   [&nccl, &gpu, communicator = communicator] {
                     gpu.call(nccl.ncclGroupStart);
                     communicator->greetPeers();
                     return nccl.ncclGroupEnd.address();
                   });
}

std::unique_ptr<Network> makeNcclJobNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job, bool maySpin) {
  return std::make_unique<NcclJobNetwork>(bundle, job, maySpin);
}

} // namespace suffuse::runtime
