//===- SharedLibrary.cpp - A library that is loaded on first use ----------===//

#include "lib/Runtime/SharedLibrary.h"

#include "lib/Support/Fail.h"

#include <dlfcn.h>

#include <cstdlib>

namespace suffuse::runtime {

SharedLibrary::SharedLibrary(const Family &family, std::string title,
                             std::initializer_list<const char *> files)
    : title(std::move(title)) {
  const char *folder = std::getenv(family.folderVariable);
  std::string prefix = folder && *folder ? fmt::format("{}/", folder) : "";
  std::string firstProblem;
  for (const char *file : files) {
    handle = dlopen((prefix + file).c_str(),
                    RTLD_NOW | (family.isGlobal ? RTLD_GLOBAL : RTLD_LOCAL));
    if (handle)
      return;
    if (firstProblem.empty())
      firstProblem = dlerror();
  }
  fail("{} needs {}, which cannot be loaded: {}", family.user, this->title,
       firstProblem);
}

bool SharedLibrary::has(const char *symbol) const {
  return dlsym(handle, symbol) != nullptr;
}

void *SharedLibrary::getAddress(const char *symbol) const {
  void *address = dlsym(handle, symbol);
  if (!address)
    fail("{} is too old: it has no function {}", title, symbol);
  return address;
}

} // namespace suffuse::runtime
