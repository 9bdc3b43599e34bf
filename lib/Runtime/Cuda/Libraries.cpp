//===- Libraries.cpp - The CUDA libraries, loaded on first use ------------===//

#include "lib/Runtime/Cuda/Libraries.h"

#include "lib/Support/Fail.h"

namespace suffuse::runtime {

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
