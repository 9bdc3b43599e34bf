find_package(GTest REQUIRED)

if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No nvcc: skipping the tests of the CUDA stand-in itself")
  return()
endif()

add_custom_command(OUTPUT ${stand_in_kernels}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -arch=sm_80 -o ${stand_in_kernels}
          ${CMAKE_CURRENT_SOURCE_DIR}/Kernels.cu
  DEPENDS Kernels.cu)

add_executable(StandInTest
  CublasLtTest.cpp CudnnTest.cpp DriverTest.cpp InstructionTest.cpp KernelTest.cpp NcclTest.cpp
  StreamTest.cpp Support.cpp ${stand_in_kernels})
suffuse_precompile_standard(StandInTest <gmock/gmock.h> <random>)
target_link_libraries(StandInTest PRIVATE
  StandInDriverObjects StandInNcclObjects StandInCublasLtObjects StandInCudnnObjects
  TestPaths nlohmann_json::nlohmann_json GTest::gmock_main ${CMAKE_DL_LIBS})
set_target_properties(StandInTest PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(StandInTest cuda-stand-in)
add_test(NAME StandInTest COMMAND StandInTest)
# One test expects to die of a segmentation fault, which a sanitizer would make an exit.
set_property(TEST StandInTest PROPERTY ENVIRONMENT_MODIFICATION
  ASAN_OPTIONS=string_append::handle_segv=0 TSAN_OPTIONS=string_append::handle_segv=0)

add_test(NAME WithCudaStandIn
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-cuda-stand-in
          sh -c "test -f \"$SUFFUSE_CUDA_LIBRARY_DIR/libcudnn.so.9\"")
set_tests_properties(WithCudaStandIn PROPERTIES ENVIRONMENT SUFFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
