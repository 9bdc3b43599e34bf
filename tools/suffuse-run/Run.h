//===- Run.h - From files through a program to files ----------------------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_RUN_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_RUN_H

#include "tools/suffuse-run/Options.h"

namespace suffuse::runtime {

/// Writes every output, or throws and writes none. Gives up soon after
/// `isInterrupted` turns true. In a job, all processes call this together.
void runFromFiles(const Options &options,
                  const std::function<bool()> &isInterrupted);

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_RUN_H
