//===- Options.h - The command line of suffuse-run ------------------------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_OPTIONS_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_OPTIONS_H

#include "suffuse/Runtime.h"

namespace suffuse::runtime {

struct Options {
  std::string bundle;
  std::optional<std::string> weights, png, report, trace;
  /// As they were typed, since only the bundle can tell a name from a path.
  std::vector<std::string> inputs, outputs;
  LoadOptions load;
  CallOptions call;
  int64_t repeat = 1;
  /// Whether only rank 0 of a job reads inputs and writes results.
  bool usesRootFiles = false;
};

/// Returns nothing after it has printed the help or the version.
std::optional<Options> parseOptions(int argc, const char *const *argv);

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_OPTIONS_H
