//===- BindJob.cpp - The processes of a launcher, for Python --------------===//

#include "lib/Bundle/Format.h"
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

static auto findParts(const Bytes<const uint8_t> &bytes,
                      std::optional<int64_t> rank) {
  std::unique_ptr<fb::BundleT> bundle = decodeBundle(getSpan(bytes));
  Mesh mesh = fromSchema(*bundle->mesh);
  if (rank && (*rank < 0 || *rank >= mesh.getRankCount()))
    throw Error("the program has no such rank");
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
  return std::pair(list(bundle->inputs), list(bundle->outputs));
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
          "broadcast",
          [](JobHandle self, const std::string &purpose,
             const std::string &note, double timeout) {
            return self.job
                ->await({.purpose = purpose,
                         .note = note,
                         .sharesNotes = true,
                         .timeout = Seconds(timeout)})
                .front();
          },
          WithoutGil())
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
  module.def("find_parts", findParts, nb::arg("bundle"),
             nb::arg("rank").none());
}

} // namespace suffuse::python
