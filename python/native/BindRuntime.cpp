//===- BindRuntime.cpp - A running program, for Python --------------------===//

#include "lib/Bundle/Schema.h"
#include "python/native/Bindings.h"
#include "suffuse/Runtime.h"

#include <unistd.h>

namespace suffuse::python {

/// Runs Python's signal handlers, and lets what they raise end the call.
static bool checkSignals(int64_t /*stepsDone*/, int64_t /*steps*/) {
  nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
  return true;
}

namespace {
class Runtime {
public:
  Runtime(const Bytes<const uint8_t> &bundle, std::optional<int64_t> threads) {
    ReleasedGil released;
    program = std::make_unique<runtime::Program>(
        runtime::Program::fromBytes(getSpan(bundle), {.threads = threads}));
  }

  ~Runtime() {
    // It would wait for threads that a forked process does not have.
    if (isForked())
      std::ignore = program.release();
  }

  bool isForked() const { return getpid() != owner; }

  std::vector<std::string> getInputs() const {
    std::vector<std::string> names;
    for (const runtime::Port &port : program->getInputs())
      names.push_back(port.name);
    return names;
  }

  std::vector<PortTuple> getOutputs() const {
    std::vector<PortTuple> ports;
    for (const runtime::Port &port : program->getOutputs())
      ports.emplace_back(port.name, getName(static_cast<fb::DType>(port.dtype)),
                         port.shape);
    return ports;
  }

  void loadWeights(const std::filesystem::path &path) {
    ReleasedGil released;
    program->loadWeights(path);
  }

  void run(const std::vector<Bytes<const uint8_t>> &inputs,
           const std::vector<Bytes<uint8_t>> &outputs, uint64_t seed,
           std::optional<int64_t> steps, bool handlesSignals) {
    std::vector<std::span<const std::byte>> sources(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      sources[i] = std::as_bytes(getSpan(inputs[i]));
    std::vector<std::span<std::byte>> targets(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      targets[i] = std::as_writable_bytes(getSpan(outputs[i]));
    runtime::CallOptions options{.seed = seed, .steps = steps};
    if (handlesSignals)
      options.progress = checkSignals;
    ReleasedGil released;
    program->run(sources, targets, options);
  }

private:
  std::unique_ptr<runtime::Program> program;
  pid_t owner = getpid();
};
} // namespace

void bindRuntime(nb::module_ &module) {
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<const Bytes<const uint8_t> &, std::optional<int64_t>>(),
           nb::arg("bundle"), nb::arg("threads").none())
      .def_prop_ro("is_forked", &Runtime::isForked)
      .def_prop_ro("inputs", &Runtime::getInputs)
      .def_prop_ro("outputs", &Runtime::getOutputs)
      .def("load_weights", &Runtime::loadWeights)
      // A converted output would be a copy, and the results lost with it.
      .def("run", &Runtime::run, nb::arg("inputs").noconvert(),
           nb::arg("outputs").noconvert(), nb::arg("seed"),
           nb::arg("steps").none(), nb::arg("handles_signals"));
}

} // namespace suffuse::python
