find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
# oneDNN's own package file asks for OpenCL, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_library(SuffuseRuntime STATIC
  CallChecks.cpp
  Comm/Messages.cpp
  Comm/ProcessNetwork.cpp
  Comm/ThreadNetwork.cpp
  Cpu/CpuDevice.cpp
  Cpu/HostMemory.cpp
  Cpu/MemoryCheck.cpp
  Cpu/OneDnn.cpp
  Cpu/Team.cpp
  Executor.cpp
  FiniteCheck.cpp
  Formats/Convert.cpp
  Formats/Npy.cpp
  Formats/Safetensors.cpp
  HostCode.cpp
  LocalRanks.cpp
  Mpi/Coordinator.cpp
  Mpi/Launch.cpp
  Mpi/Mailbox.cpp
  Mpi/BarrierProtocol.cpp
  Mpi/MpiApi.cpp
  Mpi/ProcessGroup.cpp
  Mpi/PortTraffic.cpp
  Mpi/Requests.cpp
  Mpi/Transfers.cpp
  Parts.cpp
  Placement.cpp
  Program.cpp
  RankMemory.cpp
  RankThreads.cpp
  SharedLibrary.cpp
  Stretches.cpp
  StridedCopy.cpp
  Agreements.cpp
  Timeline.cpp
  Weights.cpp)
suffuse_precompile_standard(SuffuseRuntime <flatbuffers/flatbuffers.h>)
# gomp by name: OpenMP::OpenMP_CXX is libomp under clang, and would be a second
# pool of threads beside oneDNN's. conda-forge has only the name with the version.
target_link_libraries(SuffuseRuntime
  PUBLIC SuffuseBundle Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${DNNL_LIBRARY} -l:libgomp.so.1 ${XXHASH_LIBRARY}
          ${CMAKE_DL_LIBS})

# Only headers are taken from CUDA. Its libraries are loaded when a bundle needs them.
find_package(CUDAToolkit QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND NCCL_INCLUDE_DIR)
  add_library(SuffuseCudaHeaders INTERFACE)
  target_include_directories(SuffuseCudaHeaders SYSTEM INTERFACE
    ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
  target_link_libraries(SuffuseRuntime PRIVATE SuffuseCudaHeaders)
  target_sources(SuffuseRuntime PRIVATE
    Comm/NcclCommunicator.cpp
    Comm/NcclJobNetwork.cpp
    Comm/NcclThreadNetwork.cpp
    Cuda/Copier.cpp
    Cuda/CopyKernel.cpp
    Cuda/CublasLt.cpp
    Cuda/CudaDevice.cpp
    Cuda/CudaTarget.cpp
    Cuda/Cudnn.cpp
    Cuda/Gpu.cpp
    Cuda/BorrowedGpuMemory.cpp
    Cuda/Libraries.cpp
    Cuda/StepGraphs.cpp)
else()
  message(STATUS "No headers of CUDA, cuDNN or NCCL: the runtime will refuse CUDA bundles, "
                 "and the tests that run them are skipped")
  target_sources(SuffuseRuntime PRIVATE Cuda/NoCudaTarget.cpp)
endif()
