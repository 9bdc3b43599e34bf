//===- NcclJobNetwork.cpp - NCCL between processes, started by MPI --------===//

#include "lib/Runtime/Cuda/NcclNetwork.h"

#include "lib/Support/Fail.h"
#include "lib/Runtime/Cuda/NcclCommunicator.h"
#include "lib/Runtime/Job/Requests.h"

#include <cstring>

namespace suffuse::runtime {

namespace {
class JobCommunicator final : public NcclCommunicator {
public:
  JobCommunicator(const fb::BundleT &bundle, ProcessGroup &job, CudaDevice &device,
                  bool maySpin)
      : NcclCommunicator(bundle, job.getRank(), device), requests(job),
        maySpin(maySpin) {}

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

  std::unique_ptr<Communicator> connect(int64_t, Device &device) override {
    auto made = std::make_unique<JobCommunicator>(
        bundle, job, static_cast<CudaDevice &>(device), maySpin);
    communicator = made.get();
    return made;
  }

  void open() override;

private:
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
  if (pollUntil(isOver, {job.getTimeout()}, /*maySpin=*/false) &&
      becomesReady(result, answerTime))
    return result.get();
  std::string problem = fmt::format("rank {} waited {:g} s for NCCL to connect",
                                    job.getRank(), job.getTimeout().count());
  JobError error = job.shareFailure(problem, answerTime);
  job.lose(error.what());
  throw error;
}

void NcclJobNetwork::open() {
  if (!hasTraffic(bundle))
    return;
  const NcclApi &nccl = NcclApi::get();
  const Gpu &gpu = communicator->getGpu();
  ncclUniqueId id{};
  Barrier barrier{.purpose = "start NCCL", .sharesNotes = true};
  if (job.getRank() == 0) {
    gpu.call(nccl.ncclGetUniqueId, &id);
    barrier.note.assign(id.internal, sizeof id.internal);
  }
  job.await(barrier).front().copy(id.internal, sizeof id.internal);

  // The threads share this, in case they outlive everything else.
  struct Outcome {
    ncclComm_t handle = nullptr;
    std::string problem;
  };
  auto outcome = std::make_shared<Outcome>();
  auto note = [outcome](ncclResult_t status) {
    if (status != ncclSuccess)
      outcome->problem = describeStatus(status);
  };
  auto check = [&](const char *function) {
    if (!outcome->problem.empty())
      gpu.failCall(function, "", outcome->problem);
  };

  runWithDeadline(job, [=, &nccl, &gpu, &job = job] {
    gpu.makeCurrent();
    note(nccl.ncclCommInitRank.address(&outcome->handle, job.getSize(), id,
                                       job.getRank()));
  });
  check(nccl.ncclCommInitRank.name);
  communicator->adopt(outcome->handle);
  job.await({.purpose = "connect through NCCL"});
  runWithDeadline(job, [=, &nccl, &gpu, communicator = communicator] {
    gpu.makeCurrent();
    gpu.call(nccl.ncclGroupStart);
    communicator->greetPeers();
    note(nccl.ncclGroupEnd.address());
  });
  check(nccl.ncclGroupEnd.name);
}

std::unique_ptr<Network> makeNcclJobNetwork(const fb::BundleT &bundle,
                                            ProcessGroup &job, bool maySpin) {
  return std::make_unique<NcclJobNetwork>(bundle, job, maySpin);
}

} // namespace suffuse::runtime
