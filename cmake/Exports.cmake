# suffuse_export_only(Target [C pattern ...] [CXX pattern ...])
#
# Hides all other symbols, since a process may hold a second LLVM and lld, such as Triton's.
#
# MLIR's type identifiers and their guards are always exported. A copy of our own would be looked up
# by its type's name, which GCC and Clang spell differently: an MLIR built by the other would seem
# to lack every trait.
function(suffuse_export_only target)
  cmake_parse_arguments(arg "" "" "C;CXX" ${ARGN})
  list(APPEND arg_C _ZZN4mlir6detail14TypeIDResolver* _ZGVZN4mlir6detail14TypeIDResolver*)
  # A list's separators are also the script's.
  set(exported "${arg_C};")
  if(arg_CXX)
    string(APPEND exported " extern \"C++\" { ${arg_CXX}; };")
  endif()
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: @exported@ local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
