//===- PortFiles.h - Which file goes with which input and result ----------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_PORTFILES_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_PORTFILES_H

#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// For each port, in order, the path that it was given.
using PortFiles = std::vector<std::optional<std::string>>;

/// Every input needs exactly one NAME=FILE. The optional ones follow them.
PortFiles assignInputs(const std::vector<Port> &required,
                       const std::vector<std::string> &arguments,
                       const std::vector<Port> &optional = {});

/// A FILE without a name goes to the first result that has none.
PortFiles assignOutputs(const std::vector<Port> &ports,
                        const std::vector<std::string> &arguments);

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_PORTFILES_H
