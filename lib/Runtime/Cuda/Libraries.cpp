//===- Libraries.cpp - The CUDA libraries, loaded on first use ------------===//

#include "lib/Runtime/Cuda/Libraries.h"

#include "lib/Bundle/Fail.h"

#include <dlfcn.h>

#include <cstdlib>

namespace suffuse::runtime {

SharedLibrary::SharedLibrary(std::string title,
                             std::initializer_list<const char *> files)
    : title(std::move(title)) {
  const char *folder = std::getenv("SUFFUSE_CUDA_LIBRARY_DIR");
  std::string prefix = folder && *folder ? fmt::format("{}/", folder) : "";
  std::string firstProblem;
  for (const char *file : files) {
    handle = dlopen((prefix + file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle)
      return;
    if (firstProblem.empty())
      firstProblem = dlerror();
  }
  fail("this bundle needs {}, which cannot be loaded: {}", this->title,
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

/// A load that fails is tried again next time. One that succeeds is never
/// undone, so that a program can still be destroyed while the process exits.
template <typename Api>
static const Api &loadOnce() {
  static const Api &api = *new Api;
  return api;
}

const DriverApi &DriverApi::get() { return loadOnce<DriverApi>(); }
const CublasLtApi &CublasLtApi::get() { return loadOnce<CublasLtApi>(); }
const CudnnApi &CudnnApi::get() { return loadOnce<CudnnApi>(); }
const NcclApi &NcclApi::get() { return loadOnce<NcclApi>(); }

std::string describeStatus(CUresult status) {
  const char *name = nullptr, *meaning = nullptr;
  DriverApi::get().cuGetErrorName.address(status, &name);
  DriverApi::get().cuGetErrorString.address(status, &meaning);
  return name && meaning ? fmt::format("{} ({})", meaning, name)
                         : fmt::format("error {}", fmt::underlying(status));
}

std::string describeStatus(cublasStatus_t status) {
  return CublasLtApi::get().cublasLtGetStatusName.address(status);
}

std::string describeStatus(cudnnStatus_t status) {
  return CudnnApi::get().cudnnGetErrorString.address(status);
}

std::string describeStatus(ncclResult_t status) {
  std::string text = NcclApi::get().ncclGetErrorString.address(status);
  const char *detail = NcclApi::get().ncclGetLastError.address(nullptr);
  return detail && *detail ? fmt::format("{} ({})", text, detail) : text;
}

} // namespace suffuse::runtime
