//===- LocalRanks.cpp - The ranks that run in this process ----------------===//

#include "lib/Runtime/LocalRanks.h"

#include "lib/Support/Fail.h"
#include "lib/Runtime/Job/ProcessNetwork.h"
#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cpu/CpuDevice.h"
#include "lib/Runtime/Cpu/MemoryCheck.h"
#include "lib/Runtime/Cpu/Team.h"
#include "lib/Runtime/Cuda/CudaTarget.h"
#include "lib/Runtime/IgnoreFailure.h"

#include <numeric>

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

LocalRanks::LocalRanks(const fb::BundleT &bundle, const LoadOptions &options,
                       ProcessGroup *job)
    : bundle(bundle), job(job), firstRank(job ? job->getRank() : 0),
      count(job ? 1 : std::ssize(bundle.ranks)),
      coreSharers(job ? job->getCoreSharers() : count),
      threadsEach(chooseThreads(options, count, coreSharers)),
      hostCode(bundle.host_code), target(openTarget(options)), ranks(count),
      threads(count) {}

LocalRanks::~LocalRanks() {
  threads.run([&](int64_t index, const auto &) { ranks[index].reset(); });
}

Target LocalRanks::openTarget(const LoadOptions &options) const {
  if (bundle.target == "cuda")
    return openCudaTarget(bundle, options.devices, job,
                          coreSharers <= countUsableCores());
  if (bundle.target != "cpu")
    fail("the bundle is for the target '{}', and this runtime has only 'cpu' "
         "and 'cuda'",
         bundle.target);
  if (!options.devices.empty())
    fail("GPUs were chosen, but the bundle is for the CPU");
  std::vector<int64_t> own(count);
  std::iota(own.begin(), own.end(), firstRank);
  checkHostMemory(bundle, job ? job->getHostRanks() : own, own);
  if (threadsEach > 1)
    checkRoomForThreads(count * threadsEach);

  bool maySpin = coreSharers * threadsEach <= countUsableCores();
  return {[this](int64_t rank) {
            takeShareOfCores(rank - firstRank, count, threadsEach);
            return makeCpuDevice(bundle, hostCode, threadsEach);
          },
          job ? makeProcessNetwork(bundle, *job, /*isHostMemory=*/true, maySpin)
              : std::make_unique<ThreadNetwork>(bundle, maySpin)};
}

void LocalRanks::start() {
  threads.run([&](int64_t index, const auto &) {
    int64_t number = firstRank + index;
    Rank &rank = ranks[index].emplace();
    rank.device = target.makeDevice(number);
    rank.communicator = target.network->connect(number, *rank.device);
    rank.executor = std::make_unique<Executor>(
        bundle, number, hostCode, *rank.device, *rank.communicator);
    if (job)
      rank.ports = std::make_unique<PortTraffic>(bundle, *job, *rank.device);
  });
}

void LocalRanks::openNetwork() {
  if (isNetworkOpen)
    return;
  threads.run([&](int64_t index, const auto &) {
    if (index == 0)
      target.network->open();
  });
  isNetworkOpen = true;
}

/// All ranks abandon before any waits for its device, as that may need them
/// all.
void LocalRanks::abandonNetwork() {
  isNetworkOpen = false;
  threads.run([&](int64_t index, const auto &) {
    ignoreFailure([&] { ranks[index]->communicator->abandon(); });
    if (job)
      ignoreFailure([&] { ranks[index]->ports->abandon(); });
  });
  threads.run([&](int64_t index, const auto &) {
    ignoreFailure([&] { ranks[index]->device->synchronize(); });
  });
}

void LocalRanks::checkForAlarm() const {
  if (job)
    job->checkForAlarm();
}

void LocalRanks::prepare(WeightReader &weights) {
  threads.run(
      [&](int64_t index, std::stop_token stop) {
        ranks[index]->executor->prepare(weights, std::move(stop));
      },
      [&] { checkForAlarm(); });
}

std::vector<std::byte> LocalRanks::copyToHost(const InputTensor &tensor) {
  std::vector<std::byte> bytes(tensor.bytes.size());
  std::unique_ptr<BorrowedMemory> borrowed = target.borrow(std::vector{tensor});
  threads.run([&](int64_t index, const auto &) {
    if (index != 0)
      return;
    Device &device = *ranks.front()->device;
    borrowed->await(device);
    device.copy(bytes.data(), tensor.bytes.data(), StridedCopy(bytes.size()));
    device.synchronize();
  });
  return bytes;
}

static std::vector<InputTensor> findGpuTensors(const Call &call) {
  std::vector<InputTensor> found;
  auto add = [&](const auto &tensor) {
    if (tensor.gpu)
      found.emplace_back(tensor.bytes, tensor.gpu);
  };
  std::ranges::for_each(call.inputs, add);
  std::ranges::for_each(call.outputs, add);
  return found;
}

RankCounters LocalRanks::runRank(int64_t index, Call call,
                                 const std::stop_token &stop) {
  Rank &rank = *ranks[index];
  Timeline *timeline = call.timeline;
  auto runPhase = [&](const char *name, const auto &work) {
    Timeline::Clock::time_point begin = Timeline::Clock::now();
    work();
    if (timeline)
      timeline->addPhase(name, begin);
  };

  WaitLimit limit{call.timeout, stop};
  std::span<const OutputTensor> wanted = call.outputs;
  std::vector<InputTensor> inputs;
  std::vector<OutputTensor> outputs;
  if (job) {
    runPhase("scatter inputs",
             [&] { inputs = rank.ports->scatter(call.inputs, limit); });
    outputs = rank.ports->reserve(wanted);
    call.inputs = inputs;
    call.outputs = outputs;
  }
  RankCounters counters;
  runPhase("call",
           [&] { counters.deviceSeconds = rank.executor->run(call, stop); });
  counters.bytesSent = rank.communicator->takeBytesSent();
  if (job)
    runPhase("gather outputs", [&] { rank.ports->gather(wanted, limit); });
  if (timeline)
    counters.timeline = timeline->encode(bundle, firstRank + index);
  return counters;
}

std::vector<RankCounters> LocalRanks::run(std::span<const InputTensor> inputs,
                                          std::span<const OutputTensor> outputs,
                                          const CallOptions &options) {
  Timeline::Clock::time_point origin = Timeline::Clock::now();
  std::atomic<int64_t> stepsDone = 0;
  Call call{inputs,          outputs,    options.seed,        options.steps,
            options.timeout, &stepsDone, options.checksFinite};

  // Progress is the mean over the ranks.
  int64_t steps = 0;
  for (const std::optional<Rank> &rank : ranks)
    steps += rank->executor->countSteps(options.steps);
  std::function<void()> watch = [&] {
    checkForAlarm();
    if (options.progress && !options.progress(stepsDone / count, steps / count))
      fail("the call was cancelled");
  };

  std::vector<RankCounters> counters(count);
  std::vector<InputTensor> onGpus = findGpuTensors(call);
  std::unique_ptr<BorrowedMemory> borrowed;
  try {
    watch();
    openNetwork();
    if (!onGpus.empty())
      borrowed = target.borrow(onGpus);
    threads.run(
        [&](int64_t index, const std::stop_token &stop) {
          if (borrowed)
            borrowed->await(*ranks[index]->device);
          Timeline timeline(origin);
          Call own = call;
          own.timeline = options.traces ? &timeline : nullptr;
          counters[index] = runRank(index, own, stop);
        },
        watch);
    watch();
  } catch (...) {
    abandonNetwork();
    throw;
  }
  return counters;
}

} // namespace suffuse::runtime
