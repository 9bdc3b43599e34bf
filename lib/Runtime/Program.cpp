//===- Program.cpp - The public interface, over ranks as threads ----------===//

#include "suffuse/Runtime.h"

#include "lib/Bundle/Fail.h"
#include "lib/Bundle/Format.h"
#include "lib/Bundle/Report.h"
#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cpu/CpuDevice.h"
#include "lib/Runtime/Cpu/Team.h"
#include "lib/Runtime/Cuda/CudaTarget.h"
#include "lib/Runtime/Executor.h"
#include "lib/Runtime/IgnoreFailure.h"
#include "lib/Runtime/RankThreads.h"
#include "lib/Runtime/Weights.h"

#include <set>

namespace suffuse::runtime {

/// libgomp ends the process when it cannot start a thread.
constexpr int64_t maxThreads = 4096;

static_assert(static_cast<fb::DType>(DType::Bool) == fb::DType::MAX,
              "the public element types mirror the schema's");

int64_t Port::getByteCount() const {
  return countElements(shape) * getElementSize(static_cast<fb::DType>(dtype));
}

static std::vector<Port>
listPorts(const std::vector<std::unique_ptr<fb::PortT>> &stored) {
  std::vector<Port> ports;
  ports.reserve(stored.size());
  for (const auto &port : stored)
    ports.push_back(
        {port->name, static_cast<DType>(port->dtype), port->sharding->shape});
  return ports;
}

static std::vector<Port> dropRepeatedNames(const std::vector<Port> &ports) {
  std::vector<Port> distinct;
  std::set<std::string_view> names;
  for (const Port &port : ports)
    if (names.insert(port.name).second)
      distinct.push_back(port);
  return distinct;
}

static int64_t chooseThreads(const LoadOptions &options, int64_t rankCount) {
  if (rankCount > maxThreads)
    fail("{} ranks are too many for one process, which runs at most {}",
         rankCount, maxThreads);
  int64_t limit = maxThreads / rankCount;
  int64_t threads = options.threads.value_or(
      std::clamp<int64_t>(countUsableCores() / rankCount, 1, limit));
  if (threads < 1 || threads > limit)
    fail("the number of threads for each rank must be from 1 to {}, not {}",
         limit, threads);
  return threads;
}

static Target openTarget(const fb::BundleT &bundle, const HostCode &hostCode,
                         const LoadOptions &options) {
  int64_t rankCount = std::ssize(bundle.ranks);
  int64_t threads = chooseThreads(options, rankCount);
  if (bundle.target == "cuda")
    return openCudaTarget(bundle, options.devices,
                          rankCount <= countUsableCores());
  if (bundle.target != "cpu")
    fail("the bundle is for the target '{}', and this runtime has only 'cpu' "
         "and 'cuda'",
         bundle.target);
  if (!options.devices.empty())
    fail("GPUs were chosen, but the bundle is for the CPU");
  return {[&bundle, &hostCode, threads](int64_t) {
            return makeCpuDevice(bundle, hostCode, threads);
          },
          std::make_unique<ThreadNetwork>(bundle, rankCount * threads <=
                                                      countUsableCores())};
}

static void checkSize(std::string_view role, const Port &port, int64_t bytes) {
  if (bytes != port.getByteCount())
    fail("{} '{}' takes {} bytes, but was given {}", role, port.name,
         port.getByteCount(), bytes);
}

static void checkTensors(const auto &tensors, const std::vector<Port> &ports,
                         std::string_view role, const Target &target) {
  if (tensors.size() != ports.size())
    fail("the program has {} {}{}, but was given {}", ports.size(), role,
         ports.size() == 1 ? "" : "s", tensors.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    checkSize(role, ports[i], std::ssize(tensors[i].bytes));
    if (tensors[i].gpu && !target.borrow)
      fail("{} '{}' is on a GPU, but the bundle is for the CPU", role,
           ports[i].name);
  }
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

static bool overlap(std::span<const std::byte> lhs,
                    std::span<const std::byte> rhs) {
  std::less<> isBefore;
  return !lhs.empty() && !rhs.empty() &&
         isBefore(lhs.data(), rhs.data() + rhs.size()) &&
         isBefore(rhs.data(), lhs.data() + lhs.size());
}

/// Runs `action`, and says in any failure which file it was about.
static auto blameFile(const std::filesystem::path &path, auto action) {
  try {
    return action();
  } catch (const Error &error) {
    fail("{}: {}", path.string(), error.what());
  }
}

namespace {
struct Rank {
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
  std::unique_ptr<Executor> executor;
};
} // namespace

struct Program::Impl {
  Impl(std::unique_ptr<fb::BundleT> decoded, const LoadOptions &options)
      : bundle(std::move(decoded)), inputs(listPorts(bundle->inputs)),
        outputs(listPorts(bundle->outputs)),
        weights(dropRepeatedNames(listPorts(bundle->weights))),
        rankCount(std::ssize(bundle->ranks)), hostCode(bundle->host_code),
        target(openTarget(*bundle, hostCode, options)), ranks(rankCount),
        threads(rankCount) {}

  ~Impl() {
    threads.run([&](int64_t rank, const auto &) { ranks[rank].reset(); });
  }

  void startRanks() {
    threads.run([&](int64_t index, const auto &) {
      Rank &rank = ranks[index].emplace();
      rank.device = target.makeDevice(index);
      rank.communicator = target.network->connect(index, *rank.device);
      rank.executor = std::make_unique<Executor>(
          *bundle, index, hostCode, *rank.device, *rank.communicator);
    });
    openNetwork();
    if (weights.empty())
      prepare({});
  }

  void openNetwork() {
    if (isNetworkOpen)
      return;
    runOnNetwork([&](int64_t rank, const auto &) {
      if (rank == 0)
        target.network->open();
    });
    isNetworkOpen = true;
  }

  /// As `threads.run`, but leaves no exchange under way after a failure. That
  /// comes once all ranks have left the job, as abandoning may need them all.
  void runOnNetwork(const RankThreads::Job &job,
                    const std::function<void()> &watch = {}) try {
    threads.run(job, watch);
  } catch (...) {
    isNetworkOpen = false;
    threads.run([&](int64_t rank, const auto &) {
      ignoreFailure([&] { ranks[rank]->communicator->abandon(); });
    });
    threads.run([&](int64_t rank, const auto &) {
      ignoreFailure([&] { ranks[rank]->device->synchronize(); });
    });
    throw;
  }

  void prepare(std::span<const TensorView> tensors) {
    isPrepared = false;
    threads.run([&](int64_t rank, std::stop_token stop) {
      ranks[rank]->executor->prepare(tensors, std::move(stop));
    });
    isPrepared = true;
  }

  void check(const Call &call) const {
    if (!isPrepared)
      fail("the program's weights have not been loaded");
    checkSteps(*bundle, call.steps);
    if (!(call.timeout.count() > 0))
      fail("the timeout must be above zero, not {:g} s", call.timeout.count());
    checkTensors(call.inputs, inputs, "input", target);
    checkTensors(call.outputs, outputs, "output", target);
    for (size_t i = 0; i < outputs.size(); ++i) {
      auto overlapsThis = [&](const auto &other) {
        return overlap(call.outputs[i].bytes, other.bytes);
      };
      if (std::ranges::any_of(call.inputs, overlapsThis) ||
          std::ranges::any_of(call.outputs.first(i), overlapsThis))
        fail("output '{}' shares memory with an input or another output",
             outputs[i].name);
    }
  }

  std::unique_ptr<fb::BundleT> bundle;
  std::vector<Port> inputs, outputs, weights;
  int64_t rankCount;
  HostCode hostCode;
  Target target;
  std::unique_ptr<MappedFile> weightsFile;
  bool isPrepared = false, isNetworkOpen = false;
  std::vector<std::optional<Rank>> ranks;
  std::mutex turn;
  RankThreads threads;
};

Program::Program(std::unique_ptr<Impl> impl) : impl(std::move(impl)) {
  this->impl->startRanks();
}

Program::Program(Program &&) noexcept = default;
Program &Program::operator=(Program &&) noexcept = default;
Program::~Program() = default;

Program Program::fromFile(const std::filesystem::path &path,
                          const LoadOptions &options) {
  MappedFile file(path);
  return Program(std::make_unique<Impl>(
      blameFile(path, [&] { return decodeBundle(file.getBytes()); }), options));
}

Program Program::fromBytes(std::span<const uint8_t> bytes,
                           const LoadOptions &options) {
  return Program(std::make_unique<Impl>(decodeBundle(bytes), options));
}

const std::string &Program::getTarget() const { return impl->bundle->target; }
const std::vector<Port> &Program::getInputs() const { return impl->inputs; }
const std::vector<Port> &Program::getOutputs() const { return impl->outputs; }
const std::vector<Port> &Program::getWeights() const { return impl->weights; }

void Program::loadWeights(const std::filesystem::path &path) {
  auto file = std::make_unique<MappedFile>(path);
  std::vector<TensorView> tensors = blameFile(path, [&] {
    return findWeights(*impl->bundle, parseSafetensors(file->getBytes()));
  });
  std::scoped_lock lock(impl->turn);
  impl->weightsFile = std::move(file);
  impl->prepare(tensors);
}

void Program::setWeights(const std::vector<WeightTensor> &weights) {
  Checkpoint checkpoint;
  for (const auto &[port, bytes] : weights) {
    checkSize("weight", port, std::ssize(bytes));
    auto dtype = static_cast<fb::DType>(port.dtype);
    checkpoint[port.name] = {dtype, std::string(getName(dtype)), port.shape,
                             bytes};
  }
  std::vector<TensorView> tensors = findWeights(*impl->bundle, checkpoint);
  std::scoped_lock lock(impl->turn);
  impl->weightsFile.reset();
  impl->prepare(tensors);
}

CallCounters Program::run(const std::vector<InputTensor> &inputs,
                          const std::vector<OutputTensor> &outputs,
                          const CallOptions &options) {
  std::scoped_lock lock(impl->turn);
  std::atomic<int64_t> stepsDone = 0;
  Call call{inputs,        outputs,         options.seed,
            options.steps, options.timeout, &stepsDone};
  impl->check(call);

  // Progress is the mean over the ranks.
  int64_t steps = 0;
  for (const std::optional<Rank> &rank : impl->ranks)
    steps += rank->executor->countSteps(options.steps);
  std::function<void()> watch = [&] {
    if (options.progress &&
        !options.progress(stepsDone / impl->rankCount, steps / impl->rankCount))
      fail("the call was cancelled");
  };

  CallCounters counters{std::vector<int64_t>(impl->rankCount),
                        std::vector<double>(impl->rankCount)};
  watch();
  impl->openNetwork();
  std::vector<InputTensor> onGpus = findGpuTensors(call);
  std::unique_ptr<Loan> loan =
      onGpus.empty() ? nullptr : impl->target.borrow(onGpus);
  impl->runOnNetwork(
      [&](int64_t index, std::stop_token stop) {
        Rank &rank = *impl->ranks[index];
        if (loan)
          loan->await(*rank.device);
        counters.deviceSeconds[index] =
            rank.executor->run(call, std::move(stop));
        counters.bytesSent[index] = rank.communicator->takeBytesSent();
      },
      watch);
  watch();
  return counters;
}

std::string Program::getReport(std::optional<int64_t> steps) const {
  return makeReport(*impl->bundle, steps);
}

} // namespace suffuse::runtime
