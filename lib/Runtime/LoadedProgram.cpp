//===- LoadedProgram.cpp - A program's operations, in all its processes ---===//

#include "lib/Runtime/LoadedProgram.h"

#include "lib/Runtime/Parts.h"
#include "lib/Support/Fail.h"

#include <cstring>
#include <set>

namespace suffuse::runtime {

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

LoadedProgram::LoadedProgram(std::unique_ptr<fb::BundleT> decoded,
                             std::span<const uint8_t> bytes, ProcessGroup *job)
    : bundle(std::move(decoded)), job(job),
      weightHashes(bundle->weights.size()) {
  Mesh mesh = fromSchema(*bundle->mesh);
  if (job) {
    std::string hash = hashBytes(std::as_bytes(bytes));
    job->await({"load a bundle", {{"the bundle's hash", hash}}});
    identity = fmt::format("#{} ({})", job->countProgram(), hash);
    if (size_t count = bundle->ranks.size(); count != job->getSize())
      fail("the bundle has {} rank{}, but {} processes were started; start "
           "one for each rank, or set SUFFUSE_MPI=0 to run each alone",
           count, count == 1 ? "" : "s", job->getSize());
  }
  signature = makeSignature(*bundle, job);

  // A weight that is split in several ways is held whole.
  std::map<std::string, size_t> places;
  std::vector<Port> ports = listPorts(bundle->weights);
  for (size_t i = 0; i < ports.size(); ++i) {
    Part whole = makeWholePart(ports[i].shape);
    Part part =
        job ? findPart(*bundle->weights[i], mesh, job->getRank()) : whole;
    auto [place, isNew] = places.try_emplace(ports[i].name, weights.size());
    if (isNew) {
      weights.push_back(ports[i]);
      weightParts.push_back(part);
    } else if (weightParts[place->second].ranges != part.ranges) {
      weightParts[place->second] = whole;
    }
  }
  hostCode.emplace(bundle->host_code);
}

std::unique_ptr<fb::BundleT> LoadedProgram::copyBackward() const {
  auto backward = std::make_unique<fb::BundleT>(*bundle->backward);
  backward->host_code = bundle->host_code;
  backward->device_architecture = bundle->device_architecture;
  backward->ptx = bundle->ptx;
  backward->cubin = bundle->cubin;
  return backward;
}

static void warnOfProblems(std::span<const Choice> choices) {
  std::set<std::string_view> answers;
  for (const auto &[subject, answer, problem] : choices)
    if (!problem.empty() && answers.insert(answer).second)
      fmt::print(stderr, "warning: using {} for {}, which is slower: {}\n",
                 answer, subject, problem);
}

void LoadedProgram::start(SessionRanks &ranksOfSession) {
  session = &ranksOfSession;
  signature.takesGpuTensors = session->getTarget().takesGpuTensors();
  ranks.emplace(*bundle, *hostCode, *session).start();
  if (bundle->backward)
    savedMemory.emplace(*bundle, *session);
  choices = ranks->getChoices();
  if (signature.isRoot)
    warnOfProblems(choices);
  try {
    ranks->openNetwork();
    if (weights.empty())
      prepare(readWeights({}, /*needsAll=*/true));
    await({"finish loading a bundle"});
  } catch (...) {
    ranks->abandonNetwork();
    throw;
  }
}

std::vector<std::string> LoadedProgram::await(Barrier barrier) const {
  if (!job)
    return {};
  barrier.agreements.emplace(barrier.agreements.begin(), "the program",
                             identity);
  return job->await(barrier);
}

const std::vector<Piece> &LoadedProgram::getSharedBoxes(const fb::PortT &port) {
  auto [boxes, isNew] = sharedBoxes.try_emplace(&port);
  if (isNew)
    boxes->second =
        findSharedBoxes(port, fromSchema(*bundle->mesh), job->getRank());
  return boxes->second;
}

/// Covers all that other processes hold too.
Agreements LoadedProgram::hashTensor(std::string_view role,
                                     const fb::PortT &port,
                                     InputTensor tensor) {
  if (tensor.holding == Holding::Root)
    return {};
  Part part;
  if (tensor.holding == Holding::Part) {
    if (getSharedBoxes(port).empty())
      return {};
    part = findPart(port, fromSchema(*bundle->mesh), job->getRank());
  }
  std::vector<std::byte> copy;
  if (tensor.gpu)
    tensor.bytes = copy = session->copyToHost(tensor);
  return listTensorAgreements(role, port, tensor, part,
                              tensor.holding == Holding::Part
                                  ? std::span(sharedBoxes.at(&port))
                                  : std::span<Piece>());
}

Agreements LoadedProgram::hashWeight(WeightReader &reader, size_t index) {
  const fb::PortT &port = *bundle->weights[index];
  const GivenWeight &given = *reader.find(index);
  Holding holding = reader.getHolding(index);
  Agreements agreements;
  if (holding == Holding::Whole || !getSharedBoxes(port).empty()) {
    SharedBytes value = reader.read(index);
    std::span bytes(value.get(), reader.countBytes(index));
    agreements = hashTensor("weight", port, {bytes, given.gpu, holding});
  }
  // Parts that do not overlap may still come from different checkpoints.
  if (holding == Holding::Whole || given.partElements)
    return agreements;
  constexpr int64_t sampleBytes = 4096;
  std::vector<std::byte> sample(
      std::min(sampleBytes, given.countGiven() * getElementSize(*given.dtype)));
  if (given.read)
    given.read(0, sample);
  else
    std::ranges::copy(given.bytes.first(sample.size()), sample.begin());
  agreements.emplace_back(
      fmt::format("the hash of weight '{}' at its start, in {}", port.name,
                  given.typeName),
      hashBytes(sample));
  return agreements;
}

GivenWeights
LoadedProgram::listWeights(const std::vector<WeightTensor> &tensors) const {
  std::map<std::string_view, const Part *> parts;
  for (size_t i = 0; i < weights.size(); ++i)
    if (weightParts[i].shape != weights[i].shape)
      parts[weights[i].name] = &weightParts[i];

  GivenWeights given;
  for (const auto &[port, bytes, read, gpu, holding, identity] : tensors) {
    if (holding == Holding::Root || (gpu && read))
      fail("weight '{}' must be whole or a part, and in memory if on a GPU",
           port.name);
    if (gpu && !signature.takesGpuTensors)
      fail("weight '{}' is on a GPU, but the bundle is for the CPU", port.name);
    fb::DType dtype = getDType(port);
    GivenWeight &weight = given[port.name] = {
        {dtype, std::string(getName(dtype)), port.shape, bytes, read},
        gpu,
        std::nullopt,
        identity};
    if (holding == Holding::Part && parts.contains(port.name))
      weight.partElements = countElements(parts[port.name]->shape);
    if (int64_t size = weight.countGiven() * getElementSize(dtype);
        !read && std::ssize(bytes) != size)
      fail("{}weight '{}' takes {} bytes, but was given {}",
           weight.partElements ? "this rank's part of " : "", port.name, size,
           bytes.size());
  }
  return given;
}

WeightReader LoadedProgram::readWeights(const GivenWeights &given,
                                        bool needsAll) const {
  return {*bundle, given, needsAll || !isPrepared,
          job ? std::optional(job->getRank()) : std::nullopt};
}

void LoadedProgram::prepare(WeightReader reader) {
  ranks->acquire();
  if (job) {
    // With those that stay, since a process may update what another does not.
    std::vector<Agreements> hashes = weightHashes;
    Barrier barrier{"load weights"};
    for (size_t i = 0; i < hashes.size(); ++i) {
      if (reader.find(i))
        hashes[i] = hashWeight(reader, i);
      std::ranges::copy(hashes[i], std::back_inserter(barrier.agreements));
    }
    await(std::move(barrier));
    weightHashes = std::move(hashes);
  }
  isPrepared = false;
  ranks->prepare(reader);
  await({"finish loading weights"});
  isPrepared = true;
}

void LoadedProgram::release(Release what) {
  // What is prepared from no weights could never be set again.
  if (weights.empty() || (what == Release::Device && bundle->target == "cpu"))
    what = Release::Buffers;
  // The ranks must record their CUDA graphs again at the same steps.
  constexpr std::array names = {"the buffers", "the device", "everything"};
  await({"release memory", {{"what is released", names[size_t(what)]}}});
  isPrepared &= what != Release::Everything;
  ranks->release(what);
  if (savedMemory)
    savedMemory->trim(/*kept=*/0);
}

void LoadedProgram::checkState(CallOptions &options) const {
  auto known = isStateWhole.find(options.state);
  options.resetsState |= known == isStateWhole.end();
  if (!bundle->state.empty() && !options.resetsState && !known->second)
    fail("the last call has failed halfway, and may have changed a part of the "
         "program's state; reset that");
}

std::vector<RankCounters>
LoadedProgram::run(std::span<const InputTensor> inputs,
                   std::span<const OutputTensor> outputs, CallOptions options,
                   const Saved *saved) {
  if (!isPrepared)
    fail("the program's weights have not been loaded");
  checkSteps(*bundle, options.steps);
  if (!(options.timeout.count() > 0))
    fail("the timeout must be above zero, not {:g} s", options.timeout.count());
  checkTensors(signature, inputs, outputs);
  checkState(options);
  ranks->acquire();
  if (!job) {
    isStateWhole[options.state] = false;
    std::vector<RankCounters> counters =
        ranks->run(markWhole(inputs), markWhole(outputs), options, saved);
    isStateWhole[options.state] = true;
    return counters;
  }

  Agreements agreements = listCallAgreements(*bundle, inputs, outputs, options);
  for (size_t i = 0; i < inputs.size(); ++i)
    std::ranges::move(hashTensor("input", *bundle->inputs[i], inputs[i]),
                      std::back_inserter(agreements));
  await({.purpose = "start a call",
         .agreements = std::move(agreements),
         .timeout = options.timeout});
  isStateWhole[options.state] = false;
  RankCounters own =
      std::move(ranks->run(inputs, outputs, options, saved).front());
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
  isStateWhole[options.state] = true;
  std::vector<RankCounters> counters(job->getSize());
  std::ranges::transform(notes, counters.begin(), decodeCounters);
  counters[job->getRank()] = std::move(own);
  return counters;
}

} // namespace suffuse::runtime
