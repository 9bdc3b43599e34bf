//===- BindCompiler.cpp - The compiler, for Python ------------------------===//

#include "lib/Support/Units.h"
#include "python/native/Bindings.h"
#include "suffuse/Compiler.h"

#include <nanobind/stl/string_view.h>

namespace suffuse::python {

using LinkTuple = std::tuple<std::string, double, double>;
/// `suffuse.options.Options`.
using OptionsTuple = std::tuple<std::string, bool, bool, std::optional<int64_t>,
                                std::vector<LinkTuple>, bool>;

static CompileOptions toOptions(const OptionsTuple &given) {
  const auto &[target, strict, autoLayout, memoryLimit, links, unfused] = given;
  CompileOptions options{.target = target,
                         .strict = strict,
                         .autoLayout = autoLayout,
                         .unfused = unfused,
                         .memoryLimit = memoryLimit};
  for (const auto &[axis, latency, bandwidth] : links)
    options.links.push_back({axis, latency, bandwidth});
  return options;
}

static auto compileText(const std::string &source,
                        const OptionsTuple &options) {
  CompileResult result = [&] {
    ReleasedGil released;
    return compile(source, toOptions(options));
  }();
  return std::tuple(nb::bytes(result.bundle.data(), result.bundle.size()),
                    result.report, result.explanation);
}

static std::string printText(const std::string &source,
                             const std::string &phase,
                             const OptionsTuple &options) {
  ReleasedGil released;
  return printAfter(source, phase, toOptions(options));
}

void bindCompiler(nb::module_ &module) {
  module.def("compile", compileText);
  module.def("print_after", printText);
  module.def("check_batch", checkBatch, nb::call_guard<ReleasedGil>());
  module.def("parse_bytes", parseBytes);
  module.def("parse_latency", parseLatency);
  module.def("parse_bandwidth", parseBandwidth);
}

} // namespace suffuse::python
