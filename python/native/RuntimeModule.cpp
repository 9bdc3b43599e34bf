//===- RuntimeModule.cpp - The entry point of suffuse._runtime ------------===//

#include "lib/Runtime/Cpu/MemoryCheck.h"
#include "lib/Support/Units.h"
#include "python/native/Bindings.h"

using namespace suffuse::python;

template <typename Thrown>
static void translateError(const std::exception_ptr &thrown, void *type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Thrown &error) {
    // A message may quote a damaged file, which %s decodes leniently.
    PyErr_Format(static_cast<PyObject *>(type), "%s", error.what());
  }
}

NB_MODULE(_runtime, module) {
  // A program that is still alive at exit is no fault of the user's.
  nb::set_leak_warnings(false);
  nb::module_ errors = nb::module_::import_("suffuse.errors");
  // The last to be registered is tried first.
  nb::register_exception_translator(
      translateError<suffuse::Error>,
      nb::getattr(errors, "Error").release().ptr());
  nb::register_exception_translator(
      translateError<suffuse::runtime::JobError>,
      nb::getattr(errors, "JobError").release().ptr());
  module.attr("version") = SUFFUSE_VERSION;
  module.def("parse_bytes", suffuse::parseBytes);
  module.def("parse_latency", suffuse::parseLatency);
  module.def("parse_bandwidth", suffuse::parseBandwidth);
  module.def("find_free_host_bytes", suffuse::runtime::findFreeHostBytes);
  bindFiles(module);
  bindJob(module);
  bindInterpreter(module);
  bindRelay(module);
  bindRuntime(module);
}
