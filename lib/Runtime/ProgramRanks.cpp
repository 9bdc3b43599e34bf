//===- ProgramRanks.cpp - One program, on the ranks of its session --------===//

#include "lib/Runtime/ProgramRanks.h"

#include "lib/Support/Fail.h"

namespace suffuse::runtime {

ProgramRanks::ProgramRanks(const fb::BundleT &bundle, const HostCode &hostCode,
                           SessionRanks &session)
    : bundle(bundle), hostCode(hostCode), session(session),
      job(session.getShare().group), firstRank(session.getShare().first),
      count(session.getShare().count),
      network(session.getTarget().makeNetwork(bundle)), ranks(count) {}

ProgramRanks::~ProgramRanks() {
  session.run([&](int64_t index, const auto &) {
    // Opening the network may have left work on memory that is about to go.
    ignoreFailure([&] { session.get(index).device->synchronize(); });
    ranks[index].reset();
  });
}

void ProgramRanks::start() {
  session.run([&](int64_t index, const auto &) {
    int64_t number = firstRank + index;
    Device &device = *session.get(index).device;
    Rank &rank = ranks[index].emplace();
    rank.executable = device.load(bundle, hostCode);
    rank.communicator = network->connect(number, device, *rank.executable);
    rank.executor = std::make_unique<Executor>(
        bundle, number, hostCode, device, *rank.executable, *rank.communicator);
    if (job)
      rank.ports = std::make_unique<PortTraffic>(bundle, *job, device);
  });
}

void ProgramRanks::openNetwork() {
  if (openedAfter == session.countDisconnections())
    return;
  session.run([&](int64_t index, const auto &) {
    if (index == 0)
      network->open();
  });
  openedAfter = session.countDisconnections();
}

void ProgramRanks::abandonNetwork() {
  session.run([&](int64_t index, const auto &) {
    ignoreFailure([&] { ranks[index]->communicator->abandon(); });
    if (job)
      ignoreFailure([&] { ranks[index]->ports->abandon(); });
  });
  session.disconnect();
}

void ProgramRanks::checkForAlarm() const {
  if (job)
    job->checkForAlarm();
}

void ProgramRanks::release(Release what) {
  // One rank's work may still be reading another's memory.
  session.run([&](int64_t index, const auto &) {
    session.get(index).device->synchronize();
  });
  isReleased = true;
  session.run([&](int64_t index, const auto &) {
    ranks[index]->executor->release(what);
    if (job)
      ranks[index]->ports->release();
  });
  if (what == Release::Everything)
    borrowedWeights.clear();
}

void ProgramRanks::acquire() {
  if (!isReleased)
    return;
  session.run([&](int64_t index, const auto &) {
    ranks[index]->executor->acquire();
    ranks[index]->executor->unpark(session.get(index).weights);
  });
  isReleased = false;
}

void ProgramRanks::prepare(WeightReader &weights) {
  std::map<std::string, const BorrowedMemory *> fresh;
  for (size_t i = 0; i < bundle.weights.size(); ++i) {
    const GivenWeight *given = weights.find(i);
    const std::string &name = bundle.weights[i]->name;
    if (!given || fresh.contains(name))
      continue;
    borrowedWeights.erase(name);
    if (given->gpu) {
      InputTensor tensor(given->bytes, given->gpu);
      borrowedWeights[name] = session.getTarget().borrow({&tensor, 1});
      fresh[name] = borrowedWeights[name].get();
    }
  }
  session.run(
      [&](int64_t index, std::stop_token stop) {
        SessionRanks::Rank &rank = session.get(index);
        for (const auto &[name, borrowed] : fresh)
          borrowed->await(*rank.device);
        ranks[index]->executor->prepare(weights, rank.weights, std::move(stop));
      },
      [&] { checkForAlarm(); });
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

RankCounters ProgramRanks::runRank(int64_t index, Call call,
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
  counters.skippedSteps = rank.executor->listSkippedSteps();
  counters.bytesSent = rank.communicator->takeBytesSent();
  if (job)
    runPhase("gather outputs", [&] {
      rank.ports->gather(wanted, limit);
      if (call.waits)
        session.get(index).device->synchronize();
    });
  if (timeline)
    counters.timeline = timeline->encode(bundle, firstRank + index);
  return counters;
}

std::vector<RankCounters>
ProgramRanks::run(std::span<const InputTensor> inputs,
                  std::span<const OutputTensor> outputs,
                  const CallOptions &options, const Saved *saved) {
  Timeline::Clock::time_point origin = Timeline::Clock::now();
  std::atomic<int64_t> stepsDone = 0;
  Call call{inputs,          outputs,    options.seed,        options.steps,
            options.timeout, &stepsDone, options.checksFinite};

  call.state = options.state;
  call.resetsState = options.resetsState;
  Previews previews;
  auto showPreviews = [&] {
    return std::ranges::all_of(previews.takeAll(), [&](const auto &each) {
      Port port{"latents", static_cast<DType>(each.buffer->dtype),
                each.buffer->shape};
      return options.preview(each.step, port, each.bytes);
    });
  };

  // Progress is the mean over the ranks.
  int64_t steps = 0;
  for (const std::optional<Rank> &rank : ranks)
    steps += rank->executor->countSteps(options.steps);
  std::function<void()> watch = [&] {
    checkForAlarm();
    session.getTarget().tryToCall([&] {
      if (!showPreviews() ||
          (options.progress &&
           !options.progress(stepsDone / count, steps / count)))
        fail("the call was cancelled");
    });
  };

  std::vector<RankCounters> counters(count);
  std::vector<InputTensor> onGpus = findGpuTensors(call);
  call.waits = options.waits || options.traces || options.checksFinite ||
               onGpus.empty() ||
               std::ranges::any_of(outputs, [](const OutputTensor &output) {
                 return !output.gpu;
               });
  std::unique_ptr<BorrowedMemory> borrowed;
  try {
    watch();
    openNetwork();
    if (!onGpus.empty())
      borrowed = session.getTarget().borrow(onGpus);
    session.run(
        [&](int64_t index, const std::stop_token &stop) {
          if (borrowed)
            borrowed->await(*session.get(index).device);
          Timeline timeline(origin);
          Call own = call;
          own.timeline = options.traces ? &timeline : nullptr;
          own.saved = saved ? saved->blocks[index].get() : nullptr;
          own.previews = options.preview && index == 0 ? &previews : nullptr;
          counters[index] = runRank(index, own, stop);
          if (!call.waits)
            borrowed->markEnd(*session.get(index).device);
        },
        watch);
    watch();
    if (!call.waits)
      borrowed->giveBack();
  } catch (...) {
    abandonNetwork();
    throw;
  }
  return counters;
}

} // namespace suffuse::runtime
