//===- BindInterpreter.cpp - What only the C API of Python can do ---------===//
//
// A large model is tens of thousands of attributes, which each call must find
// as they were. Comparing their addresses here is many times as fast as in
// Python. Python's own lists keep them alive, so that the collector sees them.
//
//===----------------------------------------------------------------------===//

#include "python/native/Bindings.h"

#include <algorithm>

namespace suffuse::python {

/// Stops at the first visit that gives anything but zero.
static int visitReferents(PyObject *object, visitproc visit, void *context) {
  // Traversing a class would also reach caches that come and go.
  if (PyType_Check(object))
    object = reinterpret_cast<PyTypeObject *>(object)->tp_dict;
  if (!object)
    return 0;
  // A function's annotations change when they are first looked at.
  if (PyFunction_Check(object)) {
    auto parts = {PyFunction_GetCode(object), PyFunction_GetDefaults(object),
                  PyFunction_GetKwDefaults(object)};
    return std::ranges::any_of(parts, [&](PyObject *part) {
      return visit(part ? part : Py_None, context) != 0;
    });
  }
  // Traversing a dict would leave out keys that are strings.
  if (PyDict_CheckExact(object)) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(object, &place, &key, &value);)
      if (visit(key, context) || visit(value, context))
        return 1;
    return 0;
  }
  return PyObject_IS_GC(object)
             ? Py_TYPE(object)->tp_traverse(object, visit, context)
             : 0;
}

static std::span<PyObject *> getItems(const nb::list &list) {
  return {PySequence_Fast_ITEMS(list.ptr()), list.size()};
}

/// `picks` has a dict and then one of its keys, any number of times.
static bool visitAll(const nb::list &objects, const nb::list &picks,
                     visitproc visit, void *context) {
  // The list itself marks an end, or a value that is not there.
  PyObject *mark = objects.ptr();
  for (PyObject *object : getItems(objects))
    if (visitReferents(object, visit, context) || visit(mark, context))
      return false;
  std::span<PyObject *> pairs = getItems(picks);
  for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
    PyObject *value = PyDict_GetItem(pairs[i], pairs[i + 1]);
    if (visit(value ? value : mark, context))
      return false;
  }
  return true;
}

static nb::list listReferents(const nb::list &objects, const nb::list &picks) {
  nb::list found;
  visitproc add = [](PyObject *referent, void *list) {
    return PyList_Append(static_cast<PyObject *>(list), referent);
  };
  if (!visitAll(objects, picks, add, found.ptr()))
    throw nb::python_error();
  return found;
}

static bool areReferents(const nb::list &objects, const nb::list &picks,
                         const nb::list &expected) {
  std::span<PyObject *> rest = getItems(expected);
  visitproc compare = [](PyObject *referent, void *context) {
    auto &left = *static_cast<std::span<PyObject *> *>(context);
    if (left.empty() || left.front() != referent)
      return 1;
    left = left.subspan(1);
    return 0;
  };
  return visitAll(objects, picks, compare, &rest) && rest.empty();
}

/// Reads one word of each dict, and not its entries.
static std::optional<uint64_t> sumVersions(const nb::list &dicts) {
#if PY_VERSION_HEX < 0x030E0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  uint64_t sum = 0;
  for (PyObject *dict : getItems(dicts))
    if (PyDict_Check(dict))
      sum += reinterpret_cast<PyDictObject *>(dict)->ma_version_tag;
  return sum;
#pragma GCC diagnostic pop
#else
  return std::nullopt;
#endif
}

/// Setting the profile function anew would have Python instrument all code
/// again.
static nb::object callUnprofiled(nb::handle function, const nb::tuple &args,
                                 const nb::dict &kwargs) {
  PyThreadState *thread = PyThreadState_Get();
  PyThreadState_EnterTracing(thread);
  PyObject *result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
  PyThreadState_LeaveTracing(thread);
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

void bindInterpreter(nb::module_ &module) {
  module.def("list_referents", listReferents);
  module.def("are_referents", areReferents);
  module.def("sum_versions", sumVersions);
  module.def("call_unprofiled", callUnprofiled);
}

} // namespace suffuse::python
