# Finds MLIR and defines how a library that uses it is built.

function(suffuse_check_llvm_config is_valid program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "^22\\.")
    set(${is_valid} FALSE PARENT_SCOPE)
  endif()
endfunction()

# The first of this version, under either name: an environment's own comes before the system's.
find_program(SUFFUSE_LLVM_CONFIG NAMES llvm-config-22 llvm-config NAMES_PER_DIR
             VALIDATOR suffuse_check_llvm_config)
if(SUFFUSE_LLVM_CONFIG)
  execute_process(COMMAND ${SUFFUSE_LLVM_CONFIG} --prefix
                  OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(mlir_hint ${llvm_prefix}/lib/cmake/mlir)
endif()
find_package(MLIR CONFIG QUIET HINTS ${mlir_hint})
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Suffuse needs MLIR 22. Put its llvm-config on the PATH, or set MLIR_DIR to "
                      "its lib/cmake/mlir. MLIR_DIR is now ${MLIR_DIR}.")
endif()
find_program(SUFFUSE_MLIR_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_library(SuffuseMlir INTERFACE)
target_include_directories(SuffuseMlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS})
target_link_libraries(SuffuseMlir INTERFACE MLIR LLVM fmt::fmt)
# The libraries have no assertions, so their headers must not expect any. The
# compiler's own time is spent inside them, which makes -O1 enough.
target_compile_definitions(SuffuseMlir INTERFACE NDEBUG)
target_compile_options(SuffuseMlir INTERFACE $<$<CONFIG:Release>:-O1>)
# std::stable_sort of libstdc++ 12 calls a function that it has itself deprecated.
target_compile_options(SuffuseMlir INTERFACE -Wno-deprecated-declarations)

# MLIR's headers take so long that all targets share one precompiled copy.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(SuffusePrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(SuffusePrecompiled PRIVATE SuffuseMlir)
suffuse_precompile(SuffusePrecompiled
  <fmt/format.h>
  <fmt/ranges.h>
  <llvm/ADT/TypeSwitch.h>
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/MemRef/IR/MemRef.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h>
  <mlir/IR/Matchers.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

# Gives `target` MLIR, the precompiled header and every generated header.
add_custom_target(SuffuseGenerated)
function(suffuse_use_mlir target)
  target_link_libraries(${target} PRIVATE SuffuseMlir)
  target_precompile_headers(${target} REUSE_FROM SuffusePrecompiled)
  add_dependencies(${target} SuffuseGenerated)
  # An executable would get -fPIE, under which clang rejects the header.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC)
endfunction()

# suffuse_library(Name SOURCES a.cpp ... [LINKS Other ...])
function(suffuse_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINKS" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_LINKS})
  suffuse_use_mlir(${name})
endfunction()

# suffuse_tablegen(Input.td Output.inc -generator ...)
function(suffuse_tablegen input output)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_custom_command(OUTPUT ${path}
    COMMAND ${SUFFUSE_MLIR_TBLGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${input}
    DEPFILE ${path}.d)
  file(RELATIVE_PATH name ${PROJECT_BINARY_DIR} ${path})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${path})
  add_dependencies(SuffuseGenerated ${name})
endfunction()
