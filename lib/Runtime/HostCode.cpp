//===- HostCode.cpp - A bundle's shared object, loaded from memory --------===//

#include "lib/Runtime/HostCode.h"

#include "lib/Support/Fail.h"

#include <dlfcn.h>
#include <sys/mman.h>

namespace suffuse::runtime {

/// `dlopen` returns any library that it already knows by the same name, and a
/// descriptor's number can be that of a library which was never unloaded.
static std::string findUnusedPath(int descriptor) {
  std::string path = fmt::format("/proc/self/fd/{}", descriptor);
  while (void *known = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(known);
    path.insert(0, "/.");
  }
  return path;
}

HostCode::HostCode(std::span<const uint8_t> image)
    : file(memfd_create("suffuse-host-code", MFD_CLOEXEC)) {
  if (image.empty())
    return;
  if (file.get() < 0 || !file.write(image))
    fail("cannot load the bundle's code: {}",
         std::generic_category().message(errno));
  // The code may call libm without naming it as a dependency, and a host such
  // as Python need not have made it visible.
  [[maybe_unused]] static void *const libm =
      dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);

  library = dlopen(findUnusedPath(file.get()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail("cannot load the bundle's code: {}", dlerror());
}

HostCode::~HostCode() {
  if (library)
    dlclose(library);
}

void *HostCode::getAddress(const std::string &symbol) const {
  void *address = library ? dlsym(library, symbol.c_str()) : nullptr;
  if (!address)
    fail("the bundle's code has no function '{}'", symbol);
  return address;
}

} // namespace suffuse::runtime
