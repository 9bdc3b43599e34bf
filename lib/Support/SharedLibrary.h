//===- SharedLibrary.h - A library that is loaded on first use ------------===//

#ifndef SUFFUSE_LIB_SUPPORT_SHAREDLIBRARY_H
#define SUFFUSE_LIB_SUPPORT_SHAREDLIBRARY_H

#include <initializer_list>
#include <string>

namespace suffuse {

template <typename Signature>
struct LibraryFunction {
  const char *name;
  Signature *address;
};

/// Stays loaded for good, since these libraries leave threads and exit
/// handlers.
class SharedLibrary {
public:
  struct Family {
    /// Who needs the library, for a message.
    const char *user;
    /// The environment variable that may name its folder.
    const char *folderVariable;
    /// Whether it loads plugins that expect its symbols to be there already.
    bool isGlobal = false;
    /// Where Python's wheels put it, as a pattern below site-packages.
    const char *wheelFolders = nullptr;
  };

  /// Opens the first of `files` that it can, in the family's folder if that is
  /// set, and otherwise wherever the system's loader looks, and then in the
  /// wheels beside this code and beside the programs on the path.
  SharedLibrary(const Family &family, std::string title,
                std::initializer_list<const char *> files);

  template <typename Signature>
  LibraryFunction<Signature> find(const char *name, const char *symbol) const {
    return {name, reinterpret_cast<Signature *>(getAddress(symbol))};
  }
  bool has(const char *symbol) const;
  void *getAddress(const char *symbol) const;

private:
  std::string title;
  void *handle = nullptr;
};

inline constexpr SharedLibrary::Family cudaFamily = {
    .user = "this bundle",
    .folderVariable = "SUFFUSE_CUDA_LIBRARY_DIR",
    .wheelFolders = "nvidia/*/lib"};

/// A load that fails is tried again next time. One that succeeds is never
/// undone, so that a program can still be destroyed while the process exits.
template <typename Api>
const Api &loadOnce() {
  static const Api &api = *new Api;
  return api;
}

} // namespace suffuse

#endif // SUFFUSE_LIB_SUPPORT_SHAREDLIBRARY_H
