//===- Bindings.h - What Python's two native modules share ----------------===//
//
// The modules know tensors only as bytes. Types, shapes and structure are the
// business of the Python around them, and the .pyi files document each
// function.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_PYTHON_NATIVE_BINDINGS_H
#define SUFFUSE_PYTHON_NATIVE_BINDINGS_H

#include "suffuse/Runtime.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <unistd.h>

#include <span>

namespace suffuse::python {

namespace nb = nanobind;

/// Host memory that came by DLPack or the buffer protocol, without a copy.
template <typename Byte>
using Bytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename Byte, typename... Constraints>
std::span<Byte> getSpan(const nb::ndarray<Byte, Constraints...> &bytes) {
  if (!bytes.data() && bytes.size() != 0)
    throw Error("a tensor has no memory");
  return {bytes.data(), bytes.size()};
}

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil &) = delete;
  ReleasedGil &operator=(const ReleasedGil &) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      // At exit, Python before 3.14 ends a daemon thread by unwinding it, which
      // would abort the process from here. Later versions also just wait.
      while (true)
        pause();
    }
  }

private:
  PyThreadState *state = PyEval_SaveThread();
};

/// A name, an element type such as "f32", and a shape.
using PortTuple = std::tuple<std::string, std::string, std::vector<int64_t>>;
std::vector<PortTuple> toTuples(const std::vector<runtime::Port> &ports);

/// The job outlives everything, so Python holds only its address.
struct JobHandle {
  runtime::Job *job;
};

void bindFiles(nb::module_ &module);
void bindJob(nb::module_ &module);
void bindInterpreter(nb::module_ &module);
void bindRelay(nb::module_ &module);
void bindRuntime(nb::module_ &module);

} // namespace suffuse::python

#endif // SUFFUSE_PYTHON_NATIVE_BINDINGS_H
