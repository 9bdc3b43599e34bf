//===- BindFiles.cpp - Bundles and checkpoints, without running them ------===//

#include "lib/Bundle/Explain.h"
#include "lib/Bundle/Files.h"
#include "lib/Bundle/Format.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "python/native/Bindings.h"

namespace suffuse::python {

static std::vector<PortTuple>
listPorts(const std::vector<std::unique_ptr<fb::PortT>> &stored) {
  std::vector<PortTuple> ports;
  ports.reserve(stored.size());
  for (const auto &port : stored)
    ports.emplace_back(port->name, getName(port->dtype), port->sharding->shape);
  return ports;
}

static auto describeBundle(const Bytes<const uint8_t> &bytes) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  CallCost cost = countCall(*bundle);
  return std::tuple(listPorts(bundle->inputs), listPorts(bundle->outputs),
                    listPorts(bundle->weights), makeReport(*bundle, cost),
                    explain(*bundle, cost));
}

static auto indexCheckpoint(const Bytes<const uint8_t> &bytes) {
  std::span<const uint8_t> file = getSpan(bytes);
  std::vector<std::pair<PortTuple, int64_t>> entries;
  for (const auto &[name, tensor] : runtime::parseSafetensors(file))
    entries.emplace_back(PortTuple(name, tensor.typeName, tensor.shape),
                         tensor.bytes.data() - std::as_bytes(file).data());
  return entries;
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
  module.def("describe_bundle", describeBundle);
  module.def("index_checkpoint", indexCheckpoint);
  module.def("write_files", writeFiles);
}

} // namespace suffuse::python
