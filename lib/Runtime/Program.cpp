//===- Program.cpp - The public interface ---------------------------------===//

#include "suffuse/Runtime.h"

#include "lib/Bundle/Format.h"
#include "lib/Report/Report.h"
#include "lib/Runtime/SessionState.h"

#include <utility>

namespace suffuse::runtime {

int64_t Port::getByteCount() const {
  return countElements(shape) * getElementSize(getDType(*this));
}

struct Program::Impl {
  Impl(std::shared_ptr<SessionState> session, LoadedProgram &loaded)
      : session(std::move(session)), loaded(loaded) {}
  Impl(const Impl &) = delete;
  Impl &operator=(const Impl &) = delete;
  ~Impl() { session->retire(loaded); }

  void setWeights(const std::vector<WeightTensor> &weights, bool needsAll) {
    session->operate([&] {
      loaded.prepare(loaded.readWeights(loaded.listWeights(weights), needsAll));
    });
  }

  std::shared_ptr<SessionState> session;
  LoadedProgram &loaded;
};

Session::Session(const LoadOptions &options)
    : state(new SessionState(options), [](SessionState *last) {
        if (!last->isForked())
          delete last;
      }) {}

Program Session::loadFile(const std::filesystem::path &path) {
  LoadedProgram *loaded = nullptr;
  state->operate([&] {
    InputFile file(path);
    std::vector<uint8_t> bytes =
        blameFile(path, [&] { return readBundle(file); });
    loaded = &state->load(blameFile(path, [&] { return decodeBundle(bytes); }),
                          bytes);
  });
  return Program(std::make_unique<Program::Impl>(state, *loaded));
}

Program Session::loadBytes(std::span<const uint8_t> bytes) {
  LoadedProgram *loaded = nullptr;
  state->operate([&] { loaded = &state->load(decodeBundle(bytes), bytes); });
  return Program(std::make_unique<Program::Impl>(state, *loaded));
}

void Session::loadWeights(const std::filesystem::path &path) {
  state->operate([&] { state->loadWeights(path); });
}

Program::Program(std::unique_ptr<Impl> impl) : impl(std::move(impl)) {}
Program::Program(Program &&) noexcept = default;
Program &Program::operator=(Program &&) noexcept = default;
Program::~Program() = default;

Program Program::fromFile(const std::filesystem::path &path,
                          const LoadOptions &options) {
  return Session(options).loadFile(path);
}

Program Program::fromBytes(std::span<const uint8_t> bytes,
                           const LoadOptions &options) {
  return Session(options).loadBytes(bytes);
}

const std::string &Program::getTarget() const {
  return impl->loaded.bundle->target;
}
const std::vector<Port> &Program::getWeights() const {
  return impl->loaded.weights;
}

const std::vector<Port> &Program::getInputs() const {
  return impl->loaded.signature.inputs;
}

const std::vector<Port> &Program::getOutputs() const {
  return impl->loaded.signature.outputs;
}

const std::vector<Part> &Program::getInputParts() const {
  return impl->loaded.signature.inputParts;
}

const std::vector<Part> &Program::getOutputParts() const {
  return impl->loaded.signature.outputParts;
}

const std::vector<Part> &Program::getWeightParts() const {
  return impl->loaded.weightParts;
}

void Program::loadWeights(const std::filesystem::path &path) {
  impl->session->operate(
      [&] { impl->session->loadWeights(path, &impl->loaded); });
}

void Program::setWeights(const std::vector<WeightTensor> &weights) {
  impl->setWeights(weights, /*needsAll=*/true);
}

void Program::updateWeights(const std::vector<WeightTensor> &weights) {
  impl->setWeights(weights, /*needsAll=*/false);
}

CallCounters Program::run(const std::vector<InputTensor> &inputs,
                          const std::vector<OutputTensor> &outputs,
                          const CallOptions &options) {
  std::vector<RankCounters> ranks;
  impl->session->operate(
      [&] { ranks = impl->loaded.run(inputs, outputs, options); },
      options.timeout);
  CallCounters counters;
  std::vector<std::string> timelines;
  for (RankCounters &rank : ranks) {
    counters.bytesSent.push_back(rank.bytesSent);
    counters.deviceSeconds.push_back(rank.deviceSeconds);
    if (!rank.timeline.empty())
      timelines.push_back(std::move(rank.timeline));
  }
  if (options.traces)
    counters.trace = joinTimelines(timelines);
  return counters;
}

const std::vector<Choice> &Program::getChoices() const {
  return impl->loaded.choices;
}

std::string Program::getReport(std::optional<int64_t> steps) const {
  return makeReport(*impl->loaded.bundle, steps);
}

} // namespace suffuse::runtime
