//===- Module.cpp - The entry point of suffuse._native --------------------===//

#include "python/native/Bindings.h"

using namespace suffuse::python;

static void translateError(const std::exception_ptr &thrown, void *type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const suffuse::Error &error) {
    // A message may quote a damaged file, which %s decodes leniently.
    PyErr_Format(static_cast<PyObject *>(type), "%s", error.what());
  }
}

NB_MODULE(_native, module) {
  // A program that is still alive at exit is no fault of the user's.
  nb::set_leak_warnings(false);
  nb::object error = nb::module_::import_("suffuse.errors").attr("Error");
  nb::register_exception_translator(translateError, error.release().ptr());
  module.attr("version") = SUFFUSE_VERSION;
  bindCompiler(module);
  bindFiles(module);
  bindRuntime(module);
}
