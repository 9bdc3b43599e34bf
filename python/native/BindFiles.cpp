//===- BindFiles.cpp - Bundles and checkpoints, without running them ------===//

#include "lib/Bundle/Format.h"
#include "lib/Report/Report.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "lib/Runtime/Formats/ScaleKeys.h"
#include "lib/Runtime/Instructions.h"
#include "lib/Runtime/Parts.h"
#include "lib/Support/Files.h"
#include "python/native/Bindings.h"

#include <nanobind/stl/set.h>

namespace suffuse::python {

static auto describeBundle(const Bytes<const uint8_t> &bytes) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  CallCost cost = countCall(*bundle);
  return std::tuple(bundle->target,
                    toTuples(runtime::listPorts(bundle->inputs)),
                    toTuples(runtime::listPorts(bundle->outputs)),
                    toTuples(runtime::listPorts(bundle->weights)),
                    makeReport(*bundle, cost), explain(*bundle, cost),
                    nb::bytes(bundle->calling_convention.data(),
                              bundle->calling_convention.size()));
}

/// `defaults` are those of the inputs that a call may leave out.
static nb::bytes setCallingConvention(
    const Bytes<const uint8_t> &bytes, std::string convention,
    const std::map<std::string, Bytes<const uint8_t>> &defaults) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  bundle->calling_convention = std::move(convention);
  for (const auto &port : bundle->inputs)
    if (auto found = defaults.find(port->name); found != defaults.end()) {
      std::span<const uint8_t> value = getSpan(found->second);
      port->default_value.assign(value.begin(), value.end());
    }
  std::vector<uint8_t> encoded = encodeBundle(*bundle);
  return nb::bytes(encoded.data(), encoded.size());
}

static bool drawsNoise(const Bytes<const uint8_t> &bytes) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  bool readsSeed = false;
  for (const auto &program : bundle->programs)
    runtime::forEachAction<fb::LaunchT>(
        program->call, [&](const fb::LaunchT &launch) {
          for (const auto &buffer : launch.buffers)
            readsSeed |= buffer->space == fb::Space::Seed;
        });
  return readsSeed;
}

static nb::bytes readBundleFile(const std::filesystem::path &path) {
  std::vector<uint8_t> bytes = readBundle(InputFile(path));
  return nb::bytes(bytes.data(), bytes.size());
}

static auto openCheckpoint(const std::filesystem::path &path) {
  auto [tensors, metadata] =
      runtime::openSafetensors(std::make_shared<InputFile>(path));
  return std::pair(tensors, metadata);
}

static void readInto(const runtime::StoredTensor &tensor,
                     const Bytes<uint8_t> &bytes) {
  if (!tensor.dtype || bytes.size() != countElements(tensor.shape) *
                                           getElementSize(*tensor.dtype))
    throw Error("a tensor cannot be read into memory of another size");
  ReleasedGil released;
  tensor.read(0, std::as_writable_bytes(getSpan(bytes)));
}

static void
writeFiles(const std::map<std::filesystem::path, Bytes<const uint8_t>> &files) {
  ReleasedGil released;
  FileTransaction transaction;
  for (const auto &[path, bytes] : files)
    transaction.add(path, getSpan(bytes));
  transaction.commit();
}

void bindFiles(nb::module_ &module) {
  nb::class_<runtime::StoredTensor>(module, "StoredTensor",
                                    nb::is_weak_referenceable())
      .def_ro("dtype", &runtime::StoredTensor::typeName)
      .def_ro("shape", &runtime::StoredTensor::shape)
      .def("read_into", readInto, nb::arg("bytes").noconvert());
  nb::class_<runtime::ScaleKeys>(module, "ScaleKeys")
      .def(nb::init<std::set<std::string>>())
      .def("find", &runtime::ScaleKeys::find)
      .def("refuse_unread_formats", &runtime::ScaleKeys::refuseUnreadFormats);
  module.def("describe_bundle", describeBundle);
  module.def("set_calling_convention", setCallingConvention);
  module.def("draws_noise", drawsNoise);
  module.def("read_bundle", readBundleFile);
  module.def("open_checkpoint", openCheckpoint);
  module.def("check_ending",
             [](const std::filesystem::path &path, const std::string &ending) {
               checkEnding(path, ending);
             });
  module.def("write_files", writeFiles);
}

} // namespace suffuse::python
