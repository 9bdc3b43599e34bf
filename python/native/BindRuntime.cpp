//===- BindRuntime.cpp - A running program, for Python --------------------===//

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "lib/Support/Fail.h"
#include "python/native/Bindings.h"
#include "suffuse/Runtime.h"

#include <nanobind/stl/variant.h>

#include <unistd.h>

#include <bit>
#include <memory>
#include <ranges>

namespace suffuse::python {

/// Runs Python's signal handlers, which only the main thread has, and then
/// `progress`. What they raise ends the call.
static bool watch(nb::handle progress, int64_t stepsDone, int64_t steps) {
  nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
  return progress.is_none() || nb::cast<bool>(progress(stepsDone, steps));
}

static bool show(nb::handle preview, int64_t step, const runtime::Port &port,
                 std::span<const std::byte> bytes) {
  nb::gil_scoped_acquire acquire;
  return nb::cast<bool>(preview(step, toTuples({port}).front(),
                                nb::bytearray(bytes.data(), bytes.size())));
}

/// An address, a size, the GPU unless it is host memory, and what owns it.
using LentBytes =
    std::tuple<uintptr_t, size_t, std::optional<int64_t>, nb::object>;
using LentValue = std::variant<const runtime::StoredTensor *, LentBytes>;
/// With its identity.
using LentWeight = std::tuple<PortTuple, std::string, LentValue>;

std::vector<PortTuple> toTuples(const std::vector<runtime::Port> &ports) {
  std::vector<PortTuple> tuples;
  tuples.reserve(ports.size());
  for (const runtime::Port &port : ports)
    tuples.emplace_back(port.name, getName(getDType(port)), port.shape);
  return tuples;
}

static runtime::DType findDType(std::string_view name) {
  for (fb::DType dtype : fb::EnumValuesDType())
    if (getName(dtype) == name)
      return static_cast<runtime::DType>(dtype);
  fail("there is no element type '{}'", name);
}

/// The bytes of a tensor that came by DLPack, from any device.
template <typename Byte>
using DeviceBytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig>;
/// With the number of its `Holding`.
template <typename Byte>
using HeldBytes = std::pair<DeviceBytes<Byte>, uint8_t>;

template <typename Byte, typename Element>
static std::vector<runtime::BasicTensor<Byte>>
toTensors(const std::vector<HeldBytes<Element>> &arrays, uintptr_t stream) {
  std::vector<runtime::BasicTensor<Byte>> tensors;
  for (const auto &[array, holding] : arrays) {
    std::optional<runtime::GpuPlace> gpu;
    if (array.device_type() == nb::device::cuda::value)
      gpu = {array.device_id(), std::bit_cast<void *>(stream)};
    // Pinned memory is host memory.
    else if (array.device_type() != nb::device::cpu::value &&
             array.device_type() != nb::device::cuda_host::value)
      fail("a tensor is on DLPack's device type {}, not on the CPU or CUDA",
           array.device_type());
    std::span<Element> bytes = getSpan(array);
    tensors.emplace_back(
        std::span(reinterpret_cast<Byte *>(bytes.data()), bytes.size()), gpu,
        static_cast<runtime::Holding>(holding));
  }
  return tensors;
}

static runtime::WeightTensor toWeight(const LentWeight &lent) {
  const auto &[port, identity, value] = lent;
  const auto &[name, typeName, shape] = port;
  runtime::WeightTensor weight{.port = {name, findDType(typeName), shape},
                               .identity = identity};
  if (const auto *bytes = std::get_if<LentBytes>(&value)) {
    const auto &[address, size, gpu, owner] = *bytes;
    weight.bytes = {std::bit_cast<const std::byte *>(address), size};
    if (gpu)
      weight.gpu = {*gpu, nullptr};
  } else {
    weight.read = std::get<const runtime::StoredTensor *>(value)->read;
  }
  return weight;
}

namespace {
struct SessionHandle {
  SessionHandle(std::optional<int64_t> threads, std::vector<int64_t> devices,
                std::optional<JobHandle> handle,
                std::optional<int64_t> localRank,
                std::optional<int64_t> localSize)
      : job(handle ? handle->job : nullptr),
        session({threads, std::move(devices), job, localRank, localSize}) {}

  bool isForked() const { return getpid() != owner; }

  runtime::Job *job;
  runtime::Session session;
  pid_t owner = getpid();
};

struct SavedHandle {
  std::shared_ptr<const runtime::Saved> saved;
};

class ProgramHandle {
public:
  ProgramHandle(SessionHandle &session, const Bytes<const uint8_t> &bundle)
      : job(session.job) {
    ReleasedGil released;
    program = std::make_unique<runtime::Program>(
        session.session.loadBytes(getSpan(bundle)));
  }

  std::string getTarget() const { return program->getTarget(); }

  /// The optional ones come last, and `run` takes them too.
  auto getInputs() const {
    std::vector<runtime::Port> ports = program->getInputs();
    std::ranges::copy(program->getOptionalInputs(), std::back_inserter(ports));
    return toTuples(ports);
  }
  auto getOutputs() const { return toTuples(program->getOutputs()); }
  auto getWeights() const { return toTuples(program->getWeights()); }
  auto getCotangents() const { return toTuples(program->getCotangents()); }
  auto getGradients() const { return toTuples(program->getGradients()); }

  auto getChoices() const {
    std::vector<std::tuple<std::string, std::string, std::string>> tuples;
    for (const auto &[subject, answer, problem] : program->getChoices())
      tuples.emplace_back(subject, answer, problem);
    return tuples;
  }

  void updateWeights(std::vector<LentWeight> lent) {
    std::vector<runtime::WeightTensor> weights;
    std::ranges::transform(lent, std::back_inserter(weights), toWeight);
    {
      ReleasedGil released;
      program->updateWeights(weights);
    }
    for (auto &[port, identity, value] : lent)
      lentWeights[std::get<0>(port)] = std::move(value);
  }

  /// Takes the number of a `Release`.
  void release(uint8_t number) {
    auto what = static_cast<runtime::Release>(number);
    {
      ReleasedGil released;
      program->release(what);
    }
    if (what == runtime::Release::Everything)
      lentWeights.clear();
  }

  /// Gives the trace, what the call has saved, and the steps that it has
  /// skipped. With `saved`, it runs the backward pass.
  std::tuple<nb::bytes, std::optional<SavedHandle>, std::vector<int64_t>>
  run(const std::vector<HeldBytes<const uint8_t>> &inputs,
      const std::vector<HeldBytes<uint8_t>> &outputs, uintptr_t stream,
      uint64_t seed, std::optional<int64_t> steps, double timeout, bool traces,
      bool checksFinite, bool handlesSignals, nb::handle progress,
      nb::handle preview, const std::optional<SavedHandle> &saved,
      int64_t state, bool resetsState) {
    auto sources = toTensors<const std::byte>(inputs, stream);
    auto targets = toTensors<std::byte>(outputs, stream);
    // PyTorch maps a large result anew for each call, and faults on its small
    // pages take several times as long as an elementwise kernel.
    for (const runtime::OutputTensor &target : targets)
      if (!target.gpu)
        runtime::adviseHugePages(target.bytes);
    runtime::CallOptions options{.seed = seed,
                                 .steps = steps,
                                 .timeout = runtime::Seconds(timeout),
                                 .traces = traces,
                                 .checksFinite = checksFinite,
                                 .waits = !progress.is_none(),
                                 .state = state,
                                 .resetsState = resetsState};
    const std::vector<runtime::Port> &optional = program->getOptionalInputs();
    if (!saved &&
        sources.size() == program->getInputs().size() + optional.size())
      for (const runtime::Port &port : std::views::reverse(optional)) {
        options.optionalInputs.emplace(port.name, sources.back());
        sources.pop_back();
      }
    std::optional<nb::python_error> raised;
    auto ask = [&](const auto &goesOn) {
      try {
        return goesOn();
      } catch (nb::python_error &error) {
        if (!job)
          throw;
        // The other processes are told only of a cancellation.
        raised.emplace(std::move(error));
        return false;
      }
    };
    if (handlesSignals || !progress.is_none())
      options.progress = [&](int64_t stepsDone, int64_t allSteps) {
        return ask([&] { return watch(progress, stepsDone, allSteps); });
      };
    if (!preview.is_none())
      options.preview = [&](int64_t step, const runtime::Port &port,
                            std::span<const std::byte> bytes) {
        return ask([&] { return show(preview, step, port, bytes); });
      };

    try {
      runtime::CallCounters counters = [&] {
        ReleasedGil released;
        return saved ? program->runBackward(*saved->saved, sources, targets,
                                            options)
                     : program->run(sources, targets, options);
      }();
      return {nb::bytes(counters.trace.data(), counters.trace.size()),
              counters.saved ? std::optional(SavedHandle{counters.saved})
                             : std::nullopt,
              counters.skippedSteps};
    } catch (const runtime::JobError &error) {
      if (raised)
        nb::raise_from(*raised,
                       nb::module_::import_("suffuse.errors").attr("JobError"),
                       "%s", error.what());
      throw;
    }
  }

private:
  runtime::Job *job;
  /// The ranks read these in place.
  std::map<std::string, LentValue> lentWeights;
  std::unique_ptr<runtime::Program> program;
};
} // namespace

void bindRuntime(nb::module_ &module) {
  nb::class_<SessionHandle>(module, "Session", nb::is_weak_referenceable())
      .def(nb::init<std::optional<int64_t>, std::vector<int64_t>,
                    std::optional<JobHandle>, std::optional<int64_t>,
                    std::optional<int64_t>>(),
           nb::arg("threads").none(), nb::arg("devices"), nb::arg("job").none(),
           nb::arg("local_rank") = nb::none(),
           nb::arg("local_size") = nb::none())
      .def_prop_ro("is_forked", &SessionHandle::isForked);
  nb::class_<SavedHandle> saved(module, "Saved");
  nb::class_<ProgramHandle>(module, "Program")
      .def(nb::init<SessionHandle &, const Bytes<const uint8_t> &>())
      .def_prop_ro("target", &ProgramHandle::getTarget)
      .def_prop_ro("inputs", &ProgramHandle::getInputs)
      .def_prop_ro("outputs", &ProgramHandle::getOutputs)
      .def_prop_ro("weights", &ProgramHandle::getWeights)
      .def_prop_ro("cotangents", &ProgramHandle::getCotangents)
      .def_prop_ro("gradients", &ProgramHandle::getGradients)
      .def_prop_ro("choices", &ProgramHandle::getChoices)
      .def("update_weights", &ProgramHandle::updateWeights)
      .def("release", &ProgramHandle::release)
      // A converted output would be a copy, and the results lost with it.
      .def("run", &ProgramHandle::run, nb::arg("inputs").noconvert(),
           nb::arg("outputs").noconvert(), nb::arg("stream"), nb::arg("seed"),
           nb::arg("steps").none(), nb::arg("timeout"), nb::arg("traces"),
           nb::arg("checks_finite"), nb::arg("handles_signals"),
           nb::arg("progress").none(), nb::arg("preview") = nb::none(),
           nb::arg("saved") = nb::none(), nb::arg("state") = 0,
           nb::arg("resets_state") = false);
}

} // namespace suffuse::python
