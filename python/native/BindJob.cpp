//===- BindJob.cpp - The processes of a launcher, for Python --------------===//

#include "lib/Bundle/Format.h"
#include "lib/Runtime/Job/Agreements.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Parts.h"
#include "python/native/Bindings.h"

namespace suffuse::python {

using runtime::Job;
using runtime::Seconds;

static std::optional<std::pair<int64_t, int64_t>> findLaunch() {
  if (std::optional<runtime::Launch> launch = runtime::findLaunch())
    return std::pair(launch->rank, launch->size);
  return std::nullopt;
}

static nb::tuple listParts(const fb::BundleT &bundle, const Mesh &mesh,
                           std::optional<int64_t> rank) {
  auto list = [&](const std::vector<std::unique_ptr<fb::PortT>> &ports) {
    nb::list parts;
    for (const auto &port : ports) {
      runtime::Part part = rank ? runtime::findPart(*port, mesh, *rank)
                                : runtime::makeWholePart(port->sharding->shape);
      parts.append(
          nb::make_tuple(port->name, nb::make_tuple(part.ranges, part.shape)));
    }
    return parts;
  };
  return nb::make_tuple(list(bundle.inputs), list(bundle.outputs));
}

static nb::list findParts(const Bytes<const uint8_t> &bytes,
                          const std::vector<std::optional<int64_t>> &ranks) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  Mesh mesh = fromSchema(*bundle->mesh);
  const fb::BundleT none;
  nb::list found;
  for (std::optional<int64_t> rank : ranks) {
    if (rank && (*rank < 0 || *rank >= mesh.getRankCount()))
      throw Error("the program has no such rank");
    found.append(nb::make_tuple(
        listParts(*bundle, mesh, rank),
        listParts(bundle->backward ? *bundle->backward : none, mesh, rank)));
  }
  return found;
}

void bindJob(nb::module_ &module) {
  using WithoutGil = nb::call_guard<ReleasedGil>;
  nb::class_<JobHandle>(module, "Job")
      .def(
          "share_failure",
          [](JobHandle self, const std::string &problem, double timeout) {
            return std::string(
                self.job->shareFailure(problem, Seconds(timeout)).what());
          },
          WithoutGil())
      .def(
          "all_gather",
          [](JobHandle self, const std::string &purpose,
             const std::string &note, double timeout) {
            return self.job->await({.purpose = purpose,
                                    .note = note,
                                    .sharesNotes = true,
                                    .timeout = Seconds(timeout)});
          },
          WithoutGil())
      .def_prop_ro(
          "host_ranks",
          [](JobHandle self) { return self.job->getGroup().getHostRanks(); })
      .def("leave", [](JobHandle self) { self.job->leave(); }, WithoutGil());
  module.def(
      "join",
      [](double timeout) -> std::optional<JobHandle> {
        if (Job *job = Job::join(Seconds(timeout)))
          return JobHandle{job};
        return std::nullopt;
      },
      WithoutGil());
  module.def("find_launch", findLaunch);
  module.def("find_parts", findParts, nb::arg("bundle"), nb::arg("ranks"));
  module.def("hash_bytes", [](const Bytes<const uint8_t> &bytes) {
    return runtime::hashBytes(std::as_bytes(getSpan(bytes)));
  });
}

} // namespace suffuse::python
