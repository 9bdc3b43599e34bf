# The stand-in for the CUDA driver and libraries. It takes only headers from the toolkit.
find_package(CUDAToolkit REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

# It stands for libraries that no sanitizer sees into, and checks its own accesses.
if(SUFFUSE_SANITIZE)
  add_compile_options(-fno-sanitize=all)
endif()

# The folder can be copied elsewhere.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_library(SuffuseStandInCore SHARED
  Core/AccessHistory.cpp
  Core/Context.cpp
  Core/Counters.cpp
  Core/HostAccessTrap.cpp
  Core/Machine.cpp
  Core/MatrixProduct.cpp
  Core/Memory.cpp
  Core/Scheduler.cpp
  Core/Settings.cpp
  Core/Stream.cpp
  Core/Tensor.cpp
  Ptx/FloatInstructions.cpp
  Ptx/GlobalMemory.cpp
  Ptx/InstructionTable.cpp
  Ptx/IntegerInstructions.cpp
  Ptx/Launch.cpp
  Ptx/Lexer.cpp
  Ptx/MemoryInstructions.cpp
  Ptx/Parser.cpp
  Ptx/RaceTracker.cpp
  Ptx/Reconvergence.cpp
  Ptx/WarpInstructions.cpp
  Ptx/WarpRunner.cpp)
suffuse_precompile_standard(SuffuseStandInCore)
target_link_libraries(SuffuseStandInCore
  PUBLIC SuffuseCudaHeaders fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
# Every numerical test runs through these loops, so even a debug build optimises them.
target_compile_options(SuffuseStandInCore PRIVATE -O2 -ffp-contract=off -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(SuffuseStandInCore PRIVATE -march=x86-64-v3)
endif()
# Its exit and signal handlers must outlive a dlclose.
target_link_options(SuffuseStandInCore PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(SuffuseStandInCore PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${stand_in_dir})

# Builds everything that scripts/with-cuda-stand-in needs.
add_custom_target(cuda-stand-in)

# stand_in_library(Name file-name a.cpp ...)
# A module has no soname, so the loader never hands it to a PyTorch that asks for the real library.
function(stand_in_library name file)
  add_library(${name}Objects OBJECT ${ARGN})
  target_link_libraries(${name}Objects PUBLIC SuffuseStandInCore)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE ${name}Objects)
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${file} SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${stand_in_dir})
  add_dependencies(cuda-stand-in ${name})
endfunction()

stand_in_library(StandInDriver libcuda.so.1
  Driver/Allocations.cpp Driver/Copies.cpp Driver/Devices.cpp Driver/Errors.cpp
  Driver/Modules.cpp Driver/Streams.cpp)
suffuse_precompile_standard(StandInDriverObjects)
stand_in_library(StandInNccl libnccl.so.2
  Libraries/Clique.cpp Libraries/Nccl.cpp Libraries/ProcessClique.cpp)
stand_in_library(StandInCublasLt libcublasLt.so.13 Libraries/CublasLt.cpp)
stand_in_library(StandInCudnn libcudnn.so.9
  Libraries/Convolution.cpp Libraries/Cudnn.cpp Libraries/CudnnGraph.cpp)
target_compile_options(StandInCudnnObjects PRIVATE -O2)

# In the place of the stand-in's cuDNN, this has the real one answer the runtime.
add_library(CudnnWitness MODULE Witness/CudnnWitness.cpp)
target_link_libraries(CudnnWitness PRIVATE SuffuseCudaHeaders ${CMAKE_DL_LIBS})
set_target_properties(CudnnWitness PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${stand_in_dir})
add_dependencies(cuda-stand-in CudnnWitness)

add_subdirectory(Tests)
