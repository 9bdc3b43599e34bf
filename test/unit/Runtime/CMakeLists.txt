find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)

# Two builds of the same symbols, to tell apart bundles loaded in one process.
add_library(DoublingKernels MODULE TestKernels.cpp)
target_compile_definitions(DoublingKernels PRIVATE FACTOR=2)
target_link_options(DoublingKernels PRIVATE LINKER:-z,nodelete)
add_library(TriplingKernels MODULE TestKernels.cpp)
target_compile_definitions(TriplingKernels PRIVATE FACTOR=3)

suffuse_unit_test(RuntimeTests
  SOURCES BundleTest.cpp ExchangeTest.cpp FilesTest.cpp FormatsTest.cpp LibraryCallTest.cpp
          ProgramTest.cpp ShardingTest.cpp TestSupport.cpp ToolTest.cpp
  LINKS SuffuseRunTool nlohmann_json::nlohmann_json PNG::PNG)
add_dependencies(RuntimeTests DoublingKernels TriplingKernels)
target_compile_definitions(RuntimeTests PRIVATE
  DOUBLING_KERNELS="$<TARGET_FILE:DoublingKernels>"
  TRIPLING_KERNELS="$<TARGET_FILE:TriplingKernels>")

add_test(NAME RuntimeTestsAvx2 COMMAND RuntimeTests --gtest_filter=LibraryCall.*)
set_tests_properties(RuntimeTestsAvx2 PROPERTIES ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
