//===- SharedLibrary.cpp - A library that is loaded on first use ----------===//

#include "lib/Support/SharedLibrary.h"

#include "lib/Support/Fail.h"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

namespace suffuse {

namespace fs = std::filesystem;

static void addMatches(std::vector<std::string> &folders,
                       const fs::path &pattern) {
  glob_t found{};
  if (glob(pattern.c_str(), GLOB_MARK, nullptr, &found) == 0)
    folders.insert(folders.end(), found.gl_pathv,
                   found.gl_pathv + found.gl_pathc);
  globfree(&found);
}

/// In the environment that this code is installed in, then in the active ones.
static std::vector<std::string> findWheelFolders(const char *pattern) {
  std::vector<std::string> folders;
  auto addEnvironmentOf = [&](const fs::path &bin) {
    if (bin.is_absolute() && bin.filename() == "bin")
      addMatches(folders,
                 bin.parent_path() / "lib/python3*/*-packages" / pattern);
  };
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&findWheelFolders), &self);
  std::error_code ignored;
  for (const char *file : {self.dli_fname, "/proc/self/exe"}) {
    fs::path folder = fs::canonical(file ? file : "", ignored).parent_path();
    addEnvironmentOf(folder);
    for (; folder.has_relative_path(); folder = folder.parent_path())
      if (folder.string().ends_with("-packages"))
        addMatches(folders, folder / pattern);
  }
  const char *path = std::getenv("PATH");
  std::istringstream entries(path ? path : "");
  for (std::string entry; std::getline(entries, entry, ':');)
    addEnvironmentOf(entry);
  return folders;
}

SharedLibrary::SharedLibrary(const Family &family, std::string title,
                             std::initializer_list<const char *> files)
    : title(std::move(title)) {
  std::string firstProblem;
  auto openIn = [&](const std::string &prefix) {
    for (const char *file : files) {
      handle = dlopen((prefix + file).c_str(),
                      RTLD_NOW | (family.isGlobal ? RTLD_GLOBAL : RTLD_LOCAL));
      if (handle)
        return true;
      if (firstProblem.empty())
        firstProblem = dlerror();
    }
    return false;
  };
  const char *folder = std::getenv(family.folderVariable);
  bool isChosen = folder && *folder;
  if (openIn(isChosen ? fmt::format("{}/", folder) : ""))
    return;
  if (!isChosen && family.wheelFolders)
    for (const std::string &wheel : findWheelFolders(family.wheelFolders))
      if (openIn(wheel))
        return;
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

} // namespace suffuse
