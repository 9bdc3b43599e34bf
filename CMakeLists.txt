cmake_minimum_required(VERSION 3.25)

option(SUFFUSE_BUILD_COMPILER "Build the compiler, which needs MLIR 22" ON)
option(SUFFUSE_BUILD_TESTS "Build the tests" ON)
set(SUFFUSE_SANITIZE "" CACHE STRING "Clang's sanitizers, as in address,undefined")

# Only Clang can precompile the templates in MLIR's headers, so it is the default for them.
if(SUFFUSE_BUILD_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(SUFFUSE_CLANG clang++-22)
  if(SUFFUSE_CLANG)
    set(ENV{CXX} ${SUFFUSE_CLANG})
  endif()
endif()
project(Suffuse VERSION 0.1.0 LANGUAGES C CXX)

# A conda environment's compiler has its own C library, which the system's headers do not fit.
if(DEFINED ENV{CONDA_PREFIX})
  set(conda_prefix $ENV{CONDA_PREFIX})
  cmake_path(IS_PREFIX conda_prefix ${CMAKE_CXX_COMPILER} compiler_is_from_conda)
  if(compiler_is_from_conda)
    list(APPEND CMAKE_PREFIX_PATH ${conda_prefix})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
# LLVM's libraries need not be where the loader looks.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-sign-compare
                    -Wno-missing-field-initializers)
include(cmake/Exports.cmake)
include(cmake/Precompile.cmake)
if(SUFFUSE_SANITIZE)
  include(cmake/Sanitize.cmake)
endif()
# Private headers are named from the root, as in "lib/Sharding/Sharding.h".
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)

add_subdirectory(lib/Support)
add_subdirectory(lib/Sharding)
add_subdirectory(lib/Bundle)
add_subdirectory(lib/Report)
add_subdirectory(lib/Runtime)
add_subdirectory(tools/suffuse-run)
set(tools suffuse-run)

if(SUFFUSE_BUILD_COMPILER)
  include(cmake/Mlir.cmake)
  add_subdirectory(dialects)
  add_subdirectory(lib)
  add_subdirectory(tools/suffuse-opt)
  add_subdirectory(tools/suffuse-compile)
  list(APPEND tools suffuse-opt suffuse-compile)
endif()
add_subdirectory(python)

# A wheel has the tools beside the Python package, and no library to link.
if(SKBUILD)
  install(TARGETS ${tools} DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS ${tools})
  add_subdirectory(lib/Api)
  if(SUFFUSE_BUILD_COMPILER)
    add_subdirectory(tools/plugin)
  endif()
endif()

if(SUFFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
