set(stand_in_dir ${PROJECT_BINARY_DIR}/cuda-stand-in)
set(stand_in_kernels ${CMAKE_CURRENT_BINARY_DIR}/cuda-stand-in/Tests/Kernels.ptx)
add_library(TestPaths STATIC Paths.cpp)
target_compile_definitions(TestPaths PRIVATE
  DOUBLING_KERNELS="$<TARGET_FILE:DoublingKernels>"
  TRIPLING_KERNELS="$<TARGET_FILE:TriplingKernels>"
  PTX_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/unit/Runtime/TestKernels.ptx"
  STAND_IN="${stand_in_dir}"
  STAND_IN_KERNELS="${stand_in_kernels}")

# Its handlers of faults would displace a sanitizer's.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT SUFFUSE_SANITIZE)
  add_subdirectory(amx-stand-in)
endif()
add_subdirectory(unit)

if(SUFFUSE_BUILD_COMPILER)
  find_program(SUFFUSE_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
  add_test(NAME lit
    COMMAND ${SUFFUSE_LIT} --succinct --verbose ${CMAKE_CURRENT_SOURCE_DIR}
            --param tools=$<TARGET_FILE_DIR:suffuse-opt>
            --param llvm_tools=${LLVM_TOOLS_BINARY_DIR}
            --param output=${CMAKE_CURRENT_BINARY_DIR}/lit
            --param sanitize=${SUFFUSE_SANITIZE})
  if(SUFFUSE_SANITIZE MATCHES address)
    add_subdirectory(fuzz)
  endif()
endif()

if(TARGET SuffuseCudaHeaders)
  add_subdirectory(cuda-stand-in)
endif()
