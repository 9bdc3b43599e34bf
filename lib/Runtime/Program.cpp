//===- Program.cpp - The public interface ---------------------------------===//
//
// In a job, each operation lies between two barriers of all processes. At the
// first they compare what they were given, so that none starts unless all can.
// At the second they learn that all have succeeded.
//
//===----------------------------------------------------------------------===//

#include "suffuse/Runtime.h"

#include "lib/Support/Fail.h"
#include "lib/Bundle/Format.h"
#include "lib/Report/Report.h"
#include "lib/Runtime/CallChecks.h"
#include "lib/Runtime/LocalRanks.h"
#include "lib/Runtime/Parts.h"
#include "lib/Runtime/Job/Agreements.h"
#include "lib/Runtime/Weights.h"

#include <cstring>
#include <set>
#include <unistd.h>

namespace suffuse::runtime {

int64_t Port::getByteCount() const {
  return countElements(shape) * getElementSize(getDType(*this));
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

static CallSignature makeSignature(const fb::BundleT &bundle, const Job *job) {
  Mesh mesh = fromSchema(*bundle.mesh);
  auto getPart = [&](const fb::PortT &port) {
    return job ? findPart(port, mesh, job->getRank())
               : makeWholePart(port.sharding->shape);
  };
  CallSignature signature{listPorts(bundle.inputs), listPorts(bundle.outputs)};
  signature.isRoot = !job || job->getRank() == 0;
  for (const auto &port : bundle.inputs)
    signature.inputParts.push_back(getPart(*port));
  for (const auto &port : bundle.outputs)
    signature.outputParts.emplace_back(getPart(*port)).isSpare =
        job && listDeliveredPieces(*port, mesh, job->getRank()).empty();
  return signature;
}

/// Runs `action`, and says in any failure which file it was about.
static auto blameFile(const std::filesystem::path &path, auto action) {
  try {
    return action();
  } catch (const Error &error) {
    fail("{}: {}", path.string(), error.what());
  }
}

static std::string encodeCounters(const RankCounters &counters) {
  std::string note(sizeof(int64_t) + sizeof(double), '\0');
  std::memcpy(note.data(), &counters.bytesSent, sizeof(int64_t));
  std::memcpy(&note[sizeof(int64_t)], &counters.deviceSeconds, sizeof(double));
  return note + counters.timeline;
}

static RankCounters decodeCounters(const std::string &note) {
  RankCounters counters{.timeline =
                            note.substr(sizeof(int64_t) + sizeof(double))};
  std::memcpy(&counters.bytesSent, note.data(), sizeof(int64_t));
  std::memcpy(&counters.deviceSeconds, &note[sizeof(int64_t)], sizeof(double));
  return counters;
}

/// A process without a job holds everything, however its caller puts that.
template <typename Tensor>
static std::vector<Tensor> markWhole(std::span<const Tensor> tensors) {
  std::vector<Tensor> whole(tensors.begin(), tensors.end());
  for (Tensor &tensor : whole)
    tensor.holding = Holding::Whole;
  return whole;
}

namespace {
/// Holds a turn, and refuses one that this thread would wait for for ever.
class Turn {
public:
  explicit Turn(std::mutex &mutex) : outer(innermost) {
    for (const Turn *held = outer; held; held = held->outer)
      if (held->lock.mutex() == &mutex)
        fail("a program cannot be called or updated from within its own call, "
             "nor from within that of another of its job");
    lock = std::unique_lock(mutex);
    innermost = this;
  }
  ~Turn() { innermost = outer; }

private:
  static inline thread_local const Turn *innermost = nullptr;
  const Turn *outer;
  std::unique_lock<std::mutex> lock;
};
} // namespace

struct Program::Impl {
  explicit Impl(Job *job) : job(static_cast<ProcessGroup *>(job)) {}

  bool isForked() const { return getpid() != owner; }

  /// Runs one operation of the public interface, when its turn has come.
  auto operate(const auto &work, std::optional<Seconds> timeout = {}) {
    if (isForked())
      fail("the program's threads stayed behind when this process was forked; "
           "load it again");
    Turn held(job ? job->getTurn() : turn);
    return failTogether(job, work, timeout);
  }

  /// Waits for the other processes, if there are any.
  std::vector<std::string> await(Barrier barrier) const {
    if (!job)
      return {};
    barrier.terms.emplace(barrier.terms.begin(), "the program", identity);
    return job->await(barrier);
  }

  void load(std::unique_ptr<fb::BundleT> decoded,
            std::span<const uint8_t> bytes, const LoadOptions &options) {
    bundle = std::move(decoded);
    if (job) {
      std::string hash = hashBytes(std::as_bytes(bytes));
      job->await({"load a bundle", {{"the bundle's hash", hash}}});
      identity = fmt::format("#{} ({})", job->countProgram(), hash);
      if (size_t count = bundle->ranks.size(); count != job->getSize())
        fail("the bundle has {} rank{}, but {} processes were started; start "
             "one for each rank, or set SUFFUSE_MPI=0 to run each alone",
             count, count == 1 ? "" : "s", job->getSize());
      Mesh mesh = fromSchema(*bundle->mesh);
      for (const auto &port : bundle->inputs)
        sharedBoxes.push_back(findSharedBoxes(*port, mesh, job->getRank()));
    }
    signature = makeSignature(*bundle, job);
    weights = dropRepeatedNames(listPorts(bundle->weights));
    ranks.emplace(*bundle, options, job);
    signature.takesGpuTensors = ranks->takesGpuTensors();
    ranks->start();
    try {
      ranks->openNetwork();
    } catch (...) {
      ranks->abandonNetwork();
      throw;
    }
    if (weights.empty())
      prepare(readWeights({}));
    await({"finish loading a bundle"});
  }

  WeightReader readWeights(const Checkpoint &checkpoint) const {
    return {*bundle, checkpoint, /*ranksShare=*/!job};
  }

  void prepare(WeightReader reader) {
    if (job)
      await({"load weights", listWeightAgreements(*bundle, reader)});
    isPrepared = false;
    ranks->prepare(reader);
    await({"finish loading weights"});
    isPrepared = true;
  }

  /// Covers all that other processes hold too.
  Agreements hashInput(size_t index, InputTensor input) {
    if (input.holding == Holding::Root ||
        (input.holding == Holding::Part && sharedBoxes[index].empty()))
      return {};
    std::vector<std::byte> copy;
    if (input.gpu)
      input.bytes = copy = ranks->copyToHost(input);
    return listInputAgreements(*bundle->inputs[index], input,
                          signature.inputParts[index], sharedBoxes[index]);
  }

  std::vector<RankCounters> run(std::span<const InputTensor> inputs,
                                std::span<const OutputTensor> outputs,
                                const CallOptions &options) {
    if (!isPrepared)
      fail("the program's weights have not been loaded");
    checkSteps(*bundle, options.steps);
    if (!(options.timeout.count() > 0))
      fail("the timeout must be above zero, not {:g} s",
           options.timeout.count());
    checkTensors(signature, inputs, outputs);
    if (!job)
      return ranks->run(markWhole(inputs), markWhole(outputs), options);

    Agreements terms = listCallAgreements(*bundle, inputs, outputs, options);
    for (size_t i = 0; i < inputs.size(); ++i)
      std::ranges::move(hashInput(i, inputs[i]), std::back_inserter(terms));
    await({.purpose = "start a call",
          .terms = std::move(terms),
          .timeout = options.timeout});
    RankCounters own = std::move(ranks->run(inputs, outputs, options).front());
    std::vector<std::string> notes;
    try {
      // A rank may finish long before the others, whose own waits have limits.
      notes = await({.purpose = "finish a call",
                    .note = encodeCounters(own),
                    .timeout = options.timeout,
                    .isPatient = true});
    } catch (...) {
      ranks->abandonNetwork();
      throw;
    }
    std::vector<RankCounters> counters(job->getSize());
    std::ranges::transform(notes, counters.begin(), decodeCounters);
    counters[job->getRank()] = std::move(own);
    return counters;
  }

  ProcessGroup *job;
  pid_t owner = getpid();
  /// Tells the job's programs apart, even those of one bundle.
  std::string identity;
  std::unique_ptr<fb::BundleT> bundle;
  CallSignature signature;
  std::vector<Port> weights;
  /// For each input, in a job.
  std::vector<std::vector<Piece>> sharedBoxes;
  bool isPrepared = false;
  std::mutex turn;
  std::optional<LocalRanks> ranks;
};

Program::Program(std::unique_ptr<Impl> impl) : impl(std::move(impl)) {}
Program::Program(Program &&) noexcept = default;

Program &Program::operator=(Program &&other) noexcept {
  Program old(std::exchange(impl, std::move(other.impl)));
  return *this;
}

Program::~Program() {
  // It would wait for threads that a forked process does not have.
  if (impl && impl->isForked())
    std::ignore = impl.release();
}

Program Program::fromFile(const std::filesystem::path &path,
                          const LoadOptions &options) {
  auto impl = std::make_unique<Impl>(options.job);
  impl->operate([&] {
    InputFile file(path);
    std::vector<uint8_t> bytes =
        blameFile(path, [&] { return readBundle(file); });
    impl->load(blameFile(path, [&] { return decodeBundle(bytes); }), bytes,
               options);
  });
  return Program(std::move(impl));
}

Program Program::fromBytes(std::span<const uint8_t> bytes,
                           const LoadOptions &options) {
  auto impl = std::make_unique<Impl>(options.job);
  impl->operate([&] { impl->load(decodeBundle(bytes), bytes, options); });
  return Program(std::move(impl));
}

const std::string &Program::getTarget() const { return impl->bundle->target; }
const std::vector<Port> &Program::getWeights() const { return impl->weights; }

const std::vector<Port> &Program::getInputs() const {
  return impl->signature.inputs;
}

const std::vector<Port> &Program::getOutputs() const {
  return impl->signature.outputs;
}

const std::vector<Part> &Program::getInputParts() const {
  return impl->signature.inputParts;
}

const std::vector<Part> &Program::getOutputParts() const {
  return impl->signature.outputParts;
}

void Program::loadWeights(const std::filesystem::path &path) {
  impl->operate([&] {
    auto file = std::make_shared<InputFile>(path);
    impl->prepare(blameFile(
        path, [&] { return impl->readWeights(openSafetensors(file)); }));
  });
}

void Program::setWeights(const std::vector<WeightTensor> &weights) {
  impl->operate([&] {
    Checkpoint checkpoint;
    for (const auto &[port, bytes, read] : weights) {
      if (!read && std::ssize(bytes) != port.getByteCount())
        fail("weight '{}' takes {} bytes, but was given {}", port.name,
             port.getByteCount(), bytes.size());
      fb::DType dtype = getDType(port);
      checkpoint.tensors[port.name] = {dtype, std::string(getName(dtype)),
                                       port.shape, bytes, read};
    }
    impl->prepare(impl->readWeights(checkpoint));
  });
}

CallCounters Program::run(const std::vector<InputTensor> &inputs,
                          const std::vector<OutputTensor> &outputs,
                          const CallOptions &options) {
  CallCounters counters;
  std::vector<std::string> timelines;
  for (RankCounters &rank :
       impl->operate([&] { return impl->run(inputs, outputs, options); },
                     options.timeout)) {
    counters.bytesSent.push_back(rank.bytesSent);
    counters.deviceSeconds.push_back(rank.deviceSeconds);
    if (!rank.timeline.empty())
      timelines.push_back(std::move(rank.timeline));
  }
  if (options.traces)
    counters.trace = joinTimelines(timelines);
  return counters;
}

std::string Program::getReport(std::optional<int64_t> steps) const {
  return makeReport(*impl->bundle, steps);
}

} // namespace suffuse::runtime
