//===- PortFiles.cpp - Which file goes with which input and result --------===//

#include "tools/suffuse-run/PortFiles.h"

#include "lib/Runtime/Formats/Tensor.h"
#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace suffuse::runtime {

static std::string describe(const std::vector<Port> &ports) {
  std::vector<std::string> items;
  items.reserve(ports.size());
  for (const Port &port : ports)
    items.push_back(
        fmt::format("'{}' ({})", port.name,
                    describeTensor(getName(getDType(port)), port.shape)));
  return ports.empty() ? "none" : fmt::to_string(fmt::join(items, ", "));
}

/// Returns false if `argument` is not NAME=FILE with the name of a port.
static bool assignByName(const std::vector<Port> &ports,
                         const std::string &argument, std::string_view role,
                         PortFiles &files) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!argument.starts_with(ports[i].name + '='))
      continue;
    if (files[i])
      fail("{} '{}' is given twice", role, ports[i].name);
    files[i] = argument.substr(ports[i].name.size() + 1);
    return true;
  }
  return false;
}

PortFiles assignInputs(const std::vector<Port> &required,
                       const std::vector<std::string> &arguments,
                       const std::vector<Port> &optional) {
  std::vector<Port> ports = required;
  std::ranges::copy(optional, std::back_inserter(ports));
  PortFiles files(ports.size());
  for (const std::string &argument : arguments) {
    if (assignByName(ports, argument, "input", files))
      continue;
    size_t equals = argument.find('=');
    if (equals == std::string::npos)
      fail("--input takes NAME=FILE, not '{}'; the program's inputs: {}",
           argument, describe(ports));
    fail("unknown input '{}'; the program's inputs: {}",
         argument.substr(0, equals), describe(ports));
  }

  std::vector<Port> missing;
  for (size_t i = 0; i < required.size(); ++i)
    if (!files[i])
      missing.push_back(ports[i]);
  if (!missing.empty())
    fail("missing input{} {}; give each as --input NAME=FILE",
         missing.size() == 1 ? "" : "s", describe(missing));
  return files;
}

PortFiles assignOutputs(const std::vector<Port> &ports,
                        const std::vector<std::string> &arguments) {
  PortFiles files(ports.size());
  std::vector<std::string> unnamed;
  for (const std::string &argument : arguments) {
    if (assignByName(ports, argument, "result", files))
      continue;
    // A slash before the '=' shows a path, such as runs/seed=3.npy.
    size_t mark = argument.find_first_of("=/");
    if (mark != std::string::npos && argument[mark] == '=')
      fail("unknown result '{}' (for a file of that name, write ./{}); the "
           "program's results: {}",
           argument.substr(0, mark), argument, describe(ports));
    unnamed.push_back(argument);
  }

  for (const std::string &path : unnamed) {
    auto free = std::ranges::find_if(files, std::logical_not());
    if (free == files.end())
      fail("there is no result left for '{}'; the program's results: {}", path,
           describe(ports));
    *free = path;
  }
  return files;
}

} // namespace suffuse::runtime
