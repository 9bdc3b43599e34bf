//===- CRuntime.cpp - The runtime's part of the C API, and its errors -----===//

#include "lib/Api/Boundary.h"
#include "suffuse/Runtime.h"

#include <array>

using namespace suffuse;
using namespace suffuse::api;
using namespace suffuse::runtime;

static_assert(static_cast<int>(DType::F8E5M2) == SuffuseF8E5M2,
              "the element types of C mirror those of C++");

const char *suffuseErrorGetMessage(const SuffuseError *error) {
  return error->message.c_str();
}

const SuffuseDiagnostic *suffuseErrorGetDiagnostics(const SuffuseError *error,
                                                    size_t *count) {
  *count = error->views.size();
  return error->views.data();
}

void suffuseErrorDestroy(SuffuseError *error) {
  if (error && !error->isStatic)
    delete error;
}

static std::vector<SuffusePort> describe(const std::vector<Port> &ports) {
  std::vector<SuffusePort> views;
  views.reserve(ports.size());
  for (const Port &port : ports)
    views.push_back({port.name.c_str(), static_cast<SuffuseDType>(port.dtype),
                     port.shape.data(), port.shape.size(),
                     static_cast<size_t>(port.getByteCount())});
  return views;
}

struct SuffuseProgram : Program {
  explicit SuffuseProgram(Program program)
      : Program(std::move(program)),
        ports{describe(getInputs()), describe(getOutputs()),
              describe(getWeights())} {}

  /// By role.
  std::array<std::vector<SuffusePort>, 3> ports;
};

static LoadOptions convert(const SuffuseLoadOptions &given) {
  LoadOptions options;
  if (given.threads != 0)
    options.threads = given.threads;
  auto devices = getSpan(given.devices, given.deviceCount, "devices");
  options.devices.assign(devices.begin(), devices.end());
  return options;
}

static CallOptions convert(const SuffuseCallOptions &given) {
  CallOptions options{.seed = given.seed};
  if (given.steps != 0)
    options.steps = given.steps;
  if (given.timeoutSeconds != 0)
    options.timeout = std::chrono::duration<double>(given.timeoutSeconds);
  if (given.progress)
    options.progress = std::bind_front(given.progress, given.context);
  return options;
}

template <typename Byte>
static std::vector<BasicTensor<Byte>> convert(const SuffuseTensor *first,
                                              size_t count, const char *name) {
  std::vector<BasicTensor<Byte>> tensors;
  for (const SuffuseTensor &given : getSpan(first, count, name))
    tensors.emplace_back(
        getSpan(static_cast<Byte *>(given.data), given.bytes,
                "a tensor's data"),
        given.isOnGpu ? std::optional(GpuPlace{given.device, given.stream})
                      : std::nullopt);
  return tensors;
}

SuffuseError *suffuseProgramFromBytes(const uint8_t *bytes, size_t size,
                                      const SuffuseLoadOptions *options,
                                      SuffuseProgram **program) {
  return guard([&] {
    *require(program, "program") = nullptr;
    *program = new SuffuseProgram(Program::fromBytes(
        getSpan(bytes, size, "bytes"), convert(readOptions(options))));
  });
}

SuffuseError *suffuseProgramFromFile(const char *path,
                                     const SuffuseLoadOptions *options,
                                     SuffuseProgram **program) {
  return guard([&] {
    *require(program, "program") = nullptr;
    *program = new SuffuseProgram(Program::fromFile(
        require(path, "path"), convert(readOptions(options))));
  });
}

const SuffusePort *suffuseProgramGetPorts(const SuffuseProgram *program,
                                          SuffuseRole role, size_t *count) {
  *count = 0;
  if (static_cast<size_t>(role) >= program->ports.size())
    return nullptr;
  *count = program->ports[role].size();
  return program->ports[role].data();
}

SuffuseError *suffuseProgramLoadWeights(SuffuseProgram *program,
                                        const char *path) {
  return guard(
      [&] { require(program, "program")->loadWeights(require(path, "path")); });
}

SuffuseError *suffuseProgramSetWeights(SuffuseProgram *program,
                                       const SuffuseTensor *weights,
                                       size_t count) {
  return guard([&] {
    const std::vector<Port> &ports = require(program, "program")->getWeights();
    if (count != ports.size())
      fail("the program has {} weights, but was given {}", ports.size(), count);
    std::vector<WeightTensor> named;
    for (const InputTensor &tensor :
         convert<const std::byte>(weights, count, "weights")) {
      named.push_back({.port = ports[named.size()],
                       .bytes = tensor.bytes,
                       .gpu = tensor.gpu});
    }
    program->setWeights(named);
  });
}

SuffuseError *suffuseProgramRun(SuffuseProgram *program,
                                const SuffuseTensor *inputs, size_t inputCount,
                                const SuffuseTensor *outputs,
                                size_t outputCount,
                                const SuffuseCallOptions *options) {
  return guard([&] {
    require(program, "program")
        ->run(convert<const std::byte>(inputs, inputCount, "inputs"),
              convert<std::byte>(outputs, outputCount, "outputs"),
              convert(readOptions(options)));
  });
}

void suffuseProgramDestroy(SuffuseProgram *program) { delete program; }
