//===- Fail.h - Throws a formatted error, or passes over one --------------===//

#ifndef SUFFUSE_LIB_SUPPORT_FAIL_H
#define SUFFUSE_LIB_SUPPORT_FAIL_H

#include "suffuse/Error.h"

#include <fmt/format.h>

namespace suffuse {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// For a try that has a fallback, and for cleaning up after another failure.
void ignoreFailure(const auto &work) {
  try {
    work();
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
  }
}

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_FAIL_H
