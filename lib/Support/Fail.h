//===- Fail.h - Throws an Error with a formatted message ------------------===//

#ifndef SUFFUSE_LIB_SUPPORT_FAIL_H
#define SUFFUSE_LIB_SUPPORT_FAIL_H

#include "suffuse/Error.h"

#include <fmt/format.h>

namespace suffuse {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_FAIL_H
