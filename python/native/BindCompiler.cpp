//===- BindCompiler.cpp - The compiler, for Python ------------------------===//

#include "python/native/Bindings.h"
#include "suffuse/Compiler.h"

namespace suffuse::python {

static std::pair<nb::bytes, std::string>
compileText(const std::string &source, const std::string &target) {
  CompileResult result = [&] {
    ReleasedGil released;
    return compile(source, {.target = target});
  }();
  return {nb::bytes(result.bundle.data(), result.bundle.size()), result.report};
}

static std::string printText(const std::string &source,
                             const std::string &phase,
                             const std::string &target) {
  ReleasedGil released;
  return printAfter(source, phase, {.target = target});
}

void bindCompiler(nb::module_ &module) {
  module.def("compile", compileText);
  module.def("print_after", printText);
}

} // namespace suffuse::python
