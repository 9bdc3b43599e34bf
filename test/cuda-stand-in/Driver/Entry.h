//===- Entry.h - The boundary of the driver's functions -------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ENTRY_H
#define SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ENTRY_H

#include "test/cuda-stand-in/Core/Machine.h"

namespace suffuse::standin {

/// Whether cuInit has succeeded.
inline bool isDriverInitialised = false;

template <typename Body>
CUresult enterBeforeInit(std::string_view function, Body body) {
  CUresult failure = function.starts_with("cuMemAlloc")
                         ? CUDA_ERROR_OUT_OF_MEMORY
                         : CUDA_ERROR_UNKNOWN;
  return enterLibrary<CUresult>(function, {std::nullopt, failure}, body);
}

template <typename Body>
CUresult enterDriver(std::string_view function, Body body) {
  return enterBeforeInit(function, [&] {
    if (!isDriverInitialised)
      fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    return body();
  });
}

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_DRIVER_ENTRY_H
