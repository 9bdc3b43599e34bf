find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
# oneDNN's own package file asks for OpenCL, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

# A folder includes only those above it here, and the headers beside this file.
add_library(SuffuseRuntime STATIC
  Formats/Convert.cpp Formats/Npy.cpp Formats/Quantized.cpp Formats/Safetensors.cpp
  Formats/ScaleKeys.cpp
  Comm/Messages.cpp Comm/ThreadNetwork.cpp
  Job/Agreements.cpp Job/BarrierProtocol.cpp Job/Coordinator.cpp Job/Mailbox.cpp
  Job/PortTraffic.cpp Job/ProcessGroup.cpp Job/ProcessNetwork.cpp Job/Relay.cpp
  Job/Requests.cpp Job/Transfers.cpp
  Mpi/Launch.cpp Mpi/MpiApi.cpp Mpi/MpiRendezvous.cpp
  Cpu/Cores.cpp Cpu/CpuTarget.cpp Cpu/MemoryCheck.cpp Cpu/OneDnn.cpp Cpu/Team.cpp
  CallChecks.cpp Executor.cpp FiniteCheck.cpp HostCode.cpp HostMemory.cpp LoadedProgram.cpp
  Parts.cpp Placement.cpp PreparedMemory.cpp Program.cpp ProgramRanks.cpp RankMemory.cpp
  RankThreads.cpp ReplaySegments.cpp SavedMemory.cpp SessionRanks.cpp SessionState.cpp
  StaleWork.cpp StridedCopy.cpp Timeline.cpp WeightSource.cpp Weights.cpp)
suffuse_precompile_standard(SuffuseRuntime <flatbuffers/flatbuffers.h>)
# gomp by name: OpenMP::OpenMP_CXX is libomp under clang, and would be a second
# pool of threads beside oneDNN's. conda-forge has only the name with the version.
target_link_libraries(SuffuseRuntime
  PUBLIC SuffuseReport Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${DNNL_LIBRARY} -l:libgomp.so.1 ${XXHASH_LIBRARY})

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
    Cuda/BorrowedGpuMemory.cpp Cuda/Copier.cpp Cuda/CopyKernel.cpp Cuda/CublasLt.cpp
    Cuda/CudaDevice.cpp Cuda/CudaExecutable.cpp Cuda/CudaTarget.cpp Cuda/Cudnn.cpp
    Cuda/CudnnAttention.cpp Cuda/CudnnGraph.cpp Cuda/Gpu.cpp Cuda/Graphs.cpp Cuda/Libraries.cpp
    Cuda/LibraryCalls.cpp
    Cuda/NcclCommunicator.cpp Cuda/NcclConnection.cpp Cuda/NcclJobNetwork.cpp
    Cuda/NcclThreadNetwork.cpp)
else()
  message(STATUS "No headers of CUDA, cuDNN or NCCL: the runtime will refuse CUDA bundles, "
                 "and the tests that run them are skipped")
  target_sources(SuffuseRuntime PRIVATE Cuda/NoCudaTarget.cpp)
endif()
