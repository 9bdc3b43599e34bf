//===- Libraries.h - The CUDA libraries, loaded on first use --------------===//
//
// Each library is a table of the functions that we call, typed from the
// toolkit's headers. None is linked, so the runtime starts without them.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_LIBRARIES_H
#define SUFFUSE_LIB_RUNTIME_CUDA_LIBRARIES_H

#include "lib/Support/SharedLibrary.h"

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nccl.h>

#include <string>

namespace suffuse::runtime {

// The headers rename some functions, as cuMemAlloc to cuMemAlloc_v2. Passing a
// name through a second macro yields the symbol that has the declared type.
#define SUFFUSE_QUOTE(symbol) #symbol
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declared name.
#define SUFFUSE_IMPORT(function)                                               \
  LibraryFunction<decltype(::function)> function =                             \
      library.find<decltype(::function)>(#function, SUFFUSE_QUOTE(function))
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

struct DriverApi {
  static const DriverApi &get();

  SharedLibrary library{cudaFamily, "the NVIDIA driver", {"libcuda.so.1"}};
  SUFFUSE_IMPORT(cuCtxGetStreamPriorityRange);
  SUFFUSE_IMPORT(cuCtxPopCurrent);
  SUFFUSE_IMPORT(cuCtxPushCurrent);
  SUFFUSE_IMPORT(cuCtxSetCurrent);
  SUFFUSE_IMPORT(cuDeviceGet);
  SUFFUSE_IMPORT(cuDeviceGetAttribute);
  SUFFUSE_IMPORT(cuDeviceGetCount);
  SUFFUSE_IMPORT(cuDeviceGetName);
  SUFFUSE_IMPORT(cuDeviceGetPCIBusId);
  SUFFUSE_IMPORT(cuDevicePrimaryCtxRelease);
  SUFFUSE_IMPORT(cuDevicePrimaryCtxRetain);
  SUFFUSE_IMPORT(cuEventCreate);
  SUFFUSE_IMPORT(cuEventDestroy);
  SUFFUSE_IMPORT(cuEventQuery);
  SUFFUSE_IMPORT(cuEventRecord);
  SUFFUSE_IMPORT(cuFuncSetAttribute);
  SUFFUSE_IMPORT(cuGetErrorName);
  SUFFUSE_IMPORT(cuGetErrorString);
  SUFFUSE_IMPORT(cuGraphDestroy);
  SUFFUSE_IMPORT(cuGraphExecDestroy);
  SUFFUSE_IMPORT(cuGraphInstantiateWithFlags);
  SUFFUSE_IMPORT(cuGraphLaunch);
  SUFFUSE_IMPORT(cuInit);
  SUFFUSE_IMPORT(cuLaunchKernel);
  SUFFUSE_IMPORT(cuMemAlloc);
  SUFFUSE_IMPORT(cuMemAllocHost);
  SUFFUSE_IMPORT(cuMemFree);
  SUFFUSE_IMPORT(cuMemFreeHost);
  SUFFUSE_IMPORT(cuMemGetInfo);
  SUFFUSE_IMPORT(cuMemcpy3DPeerAsync);
  SUFFUSE_IMPORT(cuMemcpyDtoDAsync);
  SUFFUSE_IMPORT(cuMemcpyDtoHAsync);
  SUFFUSE_IMPORT(cuMemcpyHtoDAsync);
  SUFFUSE_IMPORT(cuMemcpyPeerAsync);
  SUFFUSE_IMPORT(cuMemsetD8Async);
  SUFFUSE_IMPORT(cuModuleGetFunction);
  SUFFUSE_IMPORT(cuModuleLoadDataEx);
  SUFFUSE_IMPORT(cuModuleUnload);
  SUFFUSE_IMPORT(cuStreamBeginCapture);
  SUFFUSE_IMPORT(cuStreamCreateWithPriority);
  SUFFUSE_IMPORT(cuStreamDestroy);
  SUFFUSE_IMPORT(cuStreamEndCapture);
  SUFFUSE_IMPORT(cuStreamIsCapturing);
  SUFFUSE_IMPORT(cuStreamWaitEvent);
  /// Drivers before CUDA 12.8 have only the first version, of the same type.
  LibraryFunction<decltype(::cuEventElapsedTime)> cuEventElapsedTime =
      library.find<decltype(::cuEventElapsedTime)>(
          "cuEventElapsedTime", library.has("cuEventElapsedTime_v2")
                                    ? "cuEventElapsedTime_v2"
                                    : "cuEventElapsedTime");
};

struct CublasLtApi {
  static const CublasLtApi &get();

  SharedLibrary library{
      cudaFamily, "cuBLASLt", {"libcublasLt.so.13", "libcublasLt.so.12"}};
  SUFFUSE_IMPORT(cublasLtCreate);
  SUFFUSE_IMPORT(cublasLtDestroy);
  SUFFUSE_IMPORT(cublasLtGetStatusName);
  SUFFUSE_IMPORT(cublasLtMatmul);
  SUFFUSE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  SUFFUSE_IMPORT(cublasLtMatmulDescCreate);
  SUFFUSE_IMPORT(cublasLtMatmulDescDestroy);
  SUFFUSE_IMPORT(cublasLtMatmulDescSetAttribute);
  SUFFUSE_IMPORT(cublasLtMatmulPreferenceCreate);
  SUFFUSE_IMPORT(cublasLtMatmulPreferenceDestroy);
  SUFFUSE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  SUFFUSE_IMPORT(cublasLtMatrixLayoutCreate);
  SUFFUSE_IMPORT(cublasLtMatrixLayoutDestroy);
  SUFFUSE_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

struct CudnnApi {
  static const CudnnApi &get();

  SharedLibrary library{cudaFamily, "cuDNN", {"libcudnn.so.9"}};
  SUFFUSE_IMPORT(cudnnBackendCreateDescriptor);
  SUFFUSE_IMPORT(cudnnBackendDestroyDescriptor);
  SUFFUSE_IMPORT(cudnnBackendExecute);
  SUFFUSE_IMPORT(cudnnBackendFinalize);
  SUFFUSE_IMPORT(cudnnBackendGetAttribute);
  SUFFUSE_IMPORT(cudnnBackendSetAttribute);
  SUFFUSE_IMPORT(cudnnCreate);
  SUFFUSE_IMPORT(cudnnDestroy);
  SUFFUSE_IMPORT(cudnnGetErrorString);
  SUFFUSE_IMPORT(cudnnGetVersion);
  SUFFUSE_IMPORT(cudnnSetStream);
};

struct NcclApi {
  static const NcclApi &get();

  SharedLibrary library{cudaFamily, "NCCL", {"libnccl.so.2"}};
  SUFFUSE_IMPORT(ncclAllGather);
  SUFFUSE_IMPORT(ncclCommAbort);
  SUFFUSE_IMPORT(ncclCommGetAsyncError);
  SUFFUSE_IMPORT(ncclCommInitRankConfig);
  SUFFUSE_IMPORT(ncclGetErrorString);
  SUFFUSE_IMPORT(ncclGetLastError);
  SUFFUSE_IMPORT(ncclGetUniqueId);
  SUFFUSE_IMPORT(ncclGroupEnd);
  SUFFUSE_IMPORT(ncclGroupStart);
  SUFFUSE_IMPORT(ncclRecv);
  SUFFUSE_IMPORT(ncclSend);
};

// NOLINTEND(readability-identifier-naming)

#undef SUFFUSE_IMPORT
#undef SUFFUSE_QUOTE

std::string describeStatus(CUresult status);
std::string describeStatus(cublasStatus_t status);
std::string describeStatus(cudnnStatus_t status);
std::string describeStatus(ncclResult_t status);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_LIBRARIES_H
