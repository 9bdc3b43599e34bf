find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
# oneDNN's own package file asks for OpenCL, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_library(SuffuseRuntime STATIC
  Comm/ThreadNetwork.cpp
  Cpu/CpuDevice.cpp
  Cpu/HostMemory.cpp
  Cpu/OneDnn.cpp
  Cpu/Team.cpp
  Executor.cpp
  Formats/Convert.cpp
  Formats/Npy.cpp
  Formats/Safetensors.cpp
  HostCode.cpp
  Placement.cpp
  Program.cpp
  RankMemory.cpp
  RankThreads.cpp
  StridedCopy.cpp
  Weights.cpp)
# gomp by name: OpenMP::OpenMP_CXX is libomp under clang, and would be a second
# pool of threads beside oneDNN's.
target_link_libraries(SuffuseRuntime
  PUBLIC SuffuseBundle Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${DNNL_LIBRARY} gomp ${CMAKE_DL_LIBS})
