find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)

# Two builds of the same symbols, to tell apart bundles loaded in one process.
add_library(DoublingKernels MODULE TestKernels.cpp)
target_compile_definitions(DoublingKernels PRIVATE FACTOR=2)
add_library(TriplingKernels MODULE TestKernels.cpp)
target_compile_definitions(TriplingKernels PRIVATE FACTOR=3)
# Copies of this pile up, so few tests load it: the thread sanitizer leaks their list at each dlopen.
target_link_options(TriplingKernels PRIVATE LINKER:-z,nodelete)

add_library(TestSupport STATIC TestSupport.cpp)
target_link_libraries(TestSupport PUBLIC SuffuseRuntime TestPaths GTest::gtest)
add_dependencies(TestSupport DoublingKernels)

suffuse_unit_test(RuntimeTests
  SOURCES BundleTest.cpp CoordinatorTest.cpp ExchangeTest.cpp FilesTest.cpp FormatsTest.cpp
          HostMemoryTest.cpp LibraryCallTest.cpp ProgramTest.cpp RendezvousTest.cpp
          SessionTest.cpp ShardingTest.cpp TaskDealerTest.cpp ToolTest.cpp
  LINKS SuffuseRunTool TestSupport nlohmann_json::nlohmann_json PNG::PNG)
suffuse_precompile_standard(RuntimeTests <flatbuffers/flatbuffers.h> <gtest/gtest.h>)
add_dependencies(RuntimeTests TriplingKernels)

# No sanitizer sees into oneDNN's generated code, so glibc puts a canary behind each allocation.
if(NOT SUFFUSE_SANITIZE)
  set(canaries LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 MALLOC_PERTURB_=1)
endif()
add_test(NAME RuntimeTestsAvx2 COMMAND RuntimeTests --gtest_filter=LibraryCall.*)
set_property(TEST RuntimeTests RuntimeTestsAvx2 APPEND PROPERTY ENVIRONMENT ${canaries})
set_property(TEST RuntimeTestsAvx2 APPEND PROPERTY ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
if(TARGET AmxStandIn)
  add_test(NAME RuntimeTestsAmx COMMAND RuntimeTests --gtest_filter=Bf16LibraryCall.*)
  set_tests_properties(RuntimeTestsAmx PROPERTIES SKIP_RETURN_CODE 77
    FAIL_REGULAR_EXPRESSION " 0 products of tiles" ENVIRONMENT
    "LD_PRELOAD=$<TARGET_FILE:AmxStandIn>:libc_malloc_debug.so.0;MALLOC_CHECK_=3;MALLOC_PERTURB_=1")
endif()

add_executable(JobTests JobTest.cpp)
set_target_properties(JobTests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(JobTests PRIVATE TestSupport GTest::gtest_main)
set(two_processes mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2
    --mca btl tcp,self --mca btl_tcp_if_include lo $<TARGET_FILE:JobTests>)
add_test(NAME JobTests COMMAND ${two_processes})
# Open MPI has no frame pointers, and its leaks are told from ours by the whole stack.
set(whole_stacks ENVIRONMENT_MODIFICATION ASAN_OPTIONS=string_append::fast_unwind_on_malloc=0)
set_tests_properties(JobTests PROPERTIES ${whole_stacks})

if(NOT TARGET SuffuseCudaHeaders)
  return()
endif()

# The same tests on the CUDA stand-in: through NCCL on seven GPUs, and on GPUs that ranks share.
function(add_cuda_runtime_test name devices filter)
  add_test(NAME ${name}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-cuda-stand-in $<TARGET_FILE:RuntimeTests>
            --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "SUFFUSE_BUILD_DIR=${PROJECT_BINARY_DIR};SUFFUSE_TEST_TARGET=cuda;SUFFUSE_STAND_IN_DEVICES=${devices}")
endfunction()

add_dependencies(RuntimeTests cuda-stand-in)
add_cuda_runtime_test(RuntimeTestsNccl 7 Exchange.*:LibraryCall.*:Program.*:Session.*)
add_cuda_runtime_test(RuntimeTestsOneGpu 1 Exchange.*:Program.*:Session.*)
add_cuda_runtime_test(RuntimeTestsTwoGpus 2 Exchange.Carries*:Exchange.Seven*)

add_test(NAME JobTestsNccl COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-cuda-stand-in ${two_processes})
set_tests_properties(JobTestsNccl PROPERTIES ${whole_stacks} ENVIRONMENT
  "SUFFUSE_BUILD_DIR=${PROJECT_BINARY_DIR};SUFFUSE_TEST_TARGET=cuda")

find_package(CUDAToolkit REQUIRED)
suffuse_unit_test(CudaRuntimeTests SOURCES CudaTest.cpp LINKS TestSupport SuffuseCudaHeaders)
add_dependencies(CudaRuntimeTests cuda-stand-in)
target_compile_definitions(CudaRuntimeTests PRIVATE PTXAS="${CUDAToolkit_BIN_DIR}/ptxas")
