# Parsing headers is much of the time that a file takes to compile and to lint.

# CMake's own flags give the header's absolute path as a separate word, which ccache 4.7 hashes.
# As one word, the preset can have it ignored.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16)
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH
      -Xclang -include-pch -Xclang <PCH_FILE> -Xclang=-include<PCH_HEADER>)
endif()

# suffuse_precompile(Target <header> ...)
function(suffuse_precompile target)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  # A precompiled header holds its own path. ccache hashes this file in its place, and the headers
  # themselves as ever, so that one cache serves all checkouts.
  file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum
       CONTENT "${CMAKE_CXX_COMPILER_VERSION}")
endfunction()

# For a target without MLIR: the standard library, fmt, and any further headers named. GCC goes
# without, so that it finds the includes that a file has forgotten.
function(suffuse_precompile_standard target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    suffuse_precompile(${target} <algorithm> <chrono> <filesystem> <functional> <map> <mutex>
                       <numeric> <set> <span> <thread> <fmt/format.h> <fmt/ranges.h> ${ARGN})
  endif()
endfunction()
