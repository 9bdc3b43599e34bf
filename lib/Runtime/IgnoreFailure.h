//===- IgnoreFailure.h - For work whose failure changes nothing -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_IGNOREFAILURE_H
#define SUFFUSE_LIB_RUNTIME_IGNOREFAILURE_H

#include "suffuse/Error.h"

namespace suffuse::runtime {

/// For a try that has a fallback, and for cleaning up after another failure.
void ignoreFailure(const auto &work) {
  try {
    work();
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
  }
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_IGNOREFAILURE_H
