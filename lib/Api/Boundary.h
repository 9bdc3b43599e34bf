//===- Boundary.h - What all functions of the C API share -----------------===//

#ifndef SUFFUSE_LIB_API_BOUNDARY_H
#define SUFFUSE_LIB_API_BOUNDARY_H

#include "lib/Support/Fail.h"
#include "suffuse/Compiler.h"
#include "suffuse/c_api.h"

#include <cstring>
#include <memory>
#include <span>

struct SuffuseError {
  std::string message;
  std::vector<suffuse::Diagnostic> diagnostics;
  /// These point into `diagnostics`.
  std::vector<SuffuseDiagnostic> views;
  /// There is no memory to make an error from when memory has run out.
  bool isStatic = false;
};

namespace suffuse::api {

/// Runs `work`, and turns whatever it throws into an error.
SuffuseError *guard(const auto &work) noexcept try {
  try {
    work();
    return nullptr;
  } catch (const CompileError &failure) {
    auto error = std::make_unique<SuffuseError>();
    *error = {failure.what(), failure.diagnostics};
    for (const Diagnostic &each : error->diagnostics)
      error->views.push_back({each.isNote, each.file.c_str(), each.line,
                              each.column, each.message.c_str()});
    return error.release();
  } catch (const std::bad_alloc &) {
    throw;
  } catch (const std::exception &failure) {
    return new SuffuseError{failure.what()};
  }
} catch (const std::bad_alloc &) {
  static SuffuseError outOfMemory{.message = "out of memory", .isStatic = true};
  return &outOfMemory;
}

template <typename T>
T *require(T *pointer, const char *name) {
  if (!pointer)
    fail("{} is NULL", name);
  return pointer;
}

template <typename T>
std::span<T> getSpan(T *first, size_t count, const char *name) {
  return {count == 0 ? first : require(first, name), count};
}

/// A caller that was built against an earlier header gives fewer fields.
template <typename Options>
Options readOptions(const Options *given) {
  Options options{};
  if (!given)
    return options;
  if (given->size < sizeof given->size || given->size > sizeof options)
    fail("the options' size is {}, but this library's is {}", given->size,
         sizeof options);
  std::memcpy(&options, given, given->size);
  return options;
}

} // namespace suffuse::api

#endif // SUFFUSE_LIB_API_BOUNDARY_H
