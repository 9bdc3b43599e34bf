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
  add_subdirectory(cuda)
endif()
