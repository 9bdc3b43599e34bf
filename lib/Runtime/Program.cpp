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
  /// Within an operation of the session.
  Impl(std::shared_ptr<SessionState> session,
       std::unique_ptr<fb::BundleT> bundle, std::span<const uint8_t> bytes)
      : session(std::move(session)),
        loaded(this->session->load(std::move(bundle), bytes)),
        choices(loaded.choices) {
    for (size_t i = 0; i < loaded.signature.inputs.size(); ++i) {
      bool isRequired = loaded.bundle->inputs[i]->default_value.empty();
      (isRequired ? inputs : optionalInputs)
          .push_back(loaded.signature.inputs[i]);
      if (isRequired)
        inputParts.push_back(loaded.signature.inputParts[i]);
    }
    if (!loaded.bundle->backward)
      return;
    try {
      backward = &this->session->load(loaded.copyBackward(), bytes);
    } catch (...) {
      this->session->retire(loaded);
      throw;
    }
    std::ranges::copy(backward->choices, std::back_inserter(choices));
  }
  Impl(const Impl &) = delete;
  Impl &operator=(const Impl &) = delete;
  ~Impl() {
    for (LoadedProgram *pass : listPasses())
      session->retire(*pass);
  }

  std::vector<LoadedProgram *> listPasses() {
    return backward ? std::vector{&loaded, backward} : std::vector{&loaded};
  }

  void setWeights(const std::vector<WeightTensor> &weights, bool needsAll) {
    session->operate([&] {
      GivenWeights given = loaded.listWeights(weights);
      loaded.prepare(loaded.readWeights(given, needsAll));
      if (!backward)
        return;
      GivenWeights own =
          selectWeights(given, loaded.weights, backward->weights);
      backward->prepare(backward->readWeights(own, needsAll));
    });
  }

  /// One tensor for each input of the bundle.
  std::vector<InputTensor>
  completeInputs(const std::vector<InputTensor> &required,
                 const std::map<std::string, InputTensor> &optional) const {
    checkCount(inputs, required.size(), "input");
    for (const auto &[name, tensor] : optional)
      if (!std::ranges::count(optionalInputs, name, &Port::name))
        fail("the program has no optional input '{}'", name);
    std::vector<InputTensor> all;
    auto next = required.begin();
    for (const auto &port : loaded.bundle->inputs) {
      if (port->default_value.empty())
        all.push_back(*next++);
      else if (auto given = optional.find(port->name); given != optional.end())
        all.push_back(given->second);
      else
        all.emplace_back(std::as_bytes(std::span(port->default_value)));
    }
    return all;
  }

  const CallSignature &getBackwardSignature() const {
    static const CallSignature none;
    return backward ? backward->signature : none;
  }

  std::shared_ptr<SessionState> session;
  LoadedProgram &loaded;
  LoadedProgram *backward = nullptr;
  std::vector<Choice> choices;
  std::vector<Port> inputs, optionalInputs;
  std::vector<Part> inputParts;
};

static CallCounters joinCounters(std::vector<RankCounters> ranks, bool traces) {
  CallCounters counters;
  std::vector<std::string> timelines;
  for (RankCounters &rank : ranks) {
    counters.bytesSent.push_back(rank.bytesSent);
    counters.deviceSeconds.push_back(rank.deviceSeconds);
    if (!rank.skippedSteps.empty())
      counters.skippedSteps = std::move(rank.skippedSteps);
    if (!rank.timeline.empty())
      timelines.push_back(std::move(rank.timeline));
  }
  if (traces)
    counters.trace = joinTimelines(timelines);
  return counters;
}

Session::Session(const LoadOptions &options)
    : state(new SessionState(options), [](SessionState *last) {
        if (!last->isForked())
          delete last;
      }) {}

Program Session::loadFile(const std::filesystem::path &path) {
  std::unique_ptr<Program::Impl> impl;
  state->operate([&] {
    InputFile file(path);
    std::vector<uint8_t> bytes =
        blameFile(path, [&] { return readBundle(file); });
    impl = std::make_unique<Program::Impl>(
        state, blameFile(path, [&] { return decodeBundle(bytes); }), bytes);
  });
  return Program(std::move(impl));
}

Program Session::loadBytes(std::span<const uint8_t> bytes) {
  std::unique_ptr<Program::Impl> impl;
  state->operate([&] {
    impl = std::make_unique<Program::Impl>(state, decodeBundle(bytes), bytes);
  });
  return Program(std::move(impl));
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

const std::vector<Port> &Program::getInputs() const { return impl->inputs; }

const std::vector<Port> &Program::getOptionalInputs() const {
  return impl->optionalInputs;
}

const std::vector<Port> &Program::getOutputs() const {
  return impl->loaded.signature.outputs;
}

const std::vector<Part> &Program::getInputParts() const {
  return impl->inputParts;
}

const std::vector<Part> &Program::getOutputParts() const {
  return impl->loaded.signature.outputParts;
}

const std::vector<Part> &Program::getWeightParts() const {
  return impl->loaded.weightParts;
}

void Program::loadWeights(const std::filesystem::path &path) {
  impl->session->operate(
      [&] { impl->session->loadWeights(path, impl->listPasses()); });
}

void Program::setWeights(const std::vector<WeightTensor> &weights) {
  impl->setWeights(weights, /*needsAll=*/true);
}

void Program::updateWeights(const std::vector<WeightTensor> &weights) {
  impl->setWeights(weights, /*needsAll=*/false);
}

void Program::release(Release what) {
  impl->session->operate([&] {
    for (LoadedProgram *pass : impl->listPasses())
      pass->release(what);
    trimHostMemory();
  });
}

CallCounters Program::run(const std::vector<InputTensor> &inputs,
                          const std::vector<OutputTensor> &outputs,
                          const CallOptions &options) {
  CallCounters counters;
  impl->session->operate(
      [&] {
        std::optional<SavedMemory> &memory = impl->loaded.savedMemory;
        std::shared_ptr<const Saved> saved = memory ? memory->take() : nullptr;
        counters =
            joinCounters(impl->loaded.run(impl->completeInputs(
                                              inputs, options.optionalInputs),
                                          outputs, options, saved.get()),
                         options.traces);
        counters.saved = std::move(saved);
      },
      options.timeout);
  return counters;
}

const std::vector<Port> &Program::getCotangents() const {
  return impl->getBackwardSignature().inputs;
}

const std::vector<Port> &Program::getGradients() const {
  return impl->getBackwardSignature().outputs;
}

CallCounters Program::runBackward(const Saved &saved,
                                  const std::vector<InputTensor> &cotangents,
                                  const std::vector<OutputTensor> &gradients,
                                  const CallOptions &options) {
  CallCounters counters;
  impl->session->operate(
      [&] {
        std::optional<SavedMemory> &memory = impl->loaded.savedMemory;
        if (!memory || saved.owner != &*memory)
          fail("the saved values are not from a call of this program");
        memory->trim();
        counters = joinCounters(
            impl->backward->run(cotangents, gradients, options, &saved),
            options.traces);
      },
      options.timeout);
  return counters;
}

const std::vector<Choice> &Program::getChoices() const { return impl->choices; }

std::string Program::getReport(std::optional<int64_t> steps) const {
  return makeReport(*impl->loaded.bundle, steps);
}

} // namespace suffuse::runtime
