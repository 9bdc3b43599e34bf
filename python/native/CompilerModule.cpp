//===- CompilerModule.cpp - The entry point of suffuse._compiler ----------===//

#include "python/native/Bindings.h"
#include "suffuse/Compiler.h"

namespace suffuse::python {

using LinkTuple = std::tuple<std::string, double, double>;
/// `suffuse.placement.options.Options`.
using OptionsTuple =
    std::tuple<std::string, bool, bool, std::optional<int64_t>,
               std::vector<LinkTuple>, std::string, bool, bool,
               std::optional<std::string>, std::vector<std::string>>;

static CompileOptions toOptions(const OptionsTuple &given) {
  const auto &[target, strict, autoLayout, memoryLimit, links, precision, exact,
               unfused, quantize, quantizedWeights] = given;
  CompileOptions options{.target = target,
                         .strict = strict,
                         .autoLayout = autoLayout,
                         .unfused = unfused,
                         .memoryLimit = memoryLimit,
                         .precision = precision,
                         .exact = exact,
                         .quantize = quantize.value_or(""),
                         .quantizedWeights = quantizedWeights};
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
  return printAfter(source, phase, toOptions(options));
}

/// Leniently, since a message may quote damaged text.
static nb::str decode(const std::string &text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

/// Raises `suffuse.errors.CompileError`, with the diagnostics as values.
static void translateError(const std::exception_ptr &thrown, void *) {
  auto getType = [](const char *name) -> nb::object {
    return nb::module_::import_("suffuse.errors").attr(name);
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const CompileError &error) {
    nb::list diagnostics;
    for (const auto &[isNote, file, line, column, message] : error.diagnostics)
      diagnostics.append(
          getType("Diagnostic")(isNote, decode(file), line, decode(message)));
    nb::object type = getType("CompileError");
    PyErr_SetObject(type.ptr(), type(diagnostics).ptr());
  } catch (const Error &error) {
    PyErr_SetObject(getType("Error").ptr(), decode(error.what()).ptr());
  }
}

} // namespace suffuse::python

NB_MODULE(_compiler, module) {
  using namespace suffuse::python;
  nb::register_exception_translator(translateError);
  module.def("compile", compileText);
  module.def("print_after", printText, nb::call_guard<ReleasedGil>());
  module.def("check_batch", suffuse::checkBatch, nb::call_guard<ReleasedGil>());
}
