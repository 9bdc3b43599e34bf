# A wheel is built for the Python that builds it. The ordinary build uses the one
# in .venv, and leaves the module out if there is none.
if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  if(EXISTS ${Python_EXECUTABLE})
    find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  endif()
endif()
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT SKBUILD AND NOT nanobind_ROOT)
  message(STATUS "No .venv with nanobind and Python's headers: the Python module is left out")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(suffuse-python NB_SUPPRESS_WARNINGS
  native/BindCompiler.cpp native/BindFiles.cpp native/BindJob.cpp native/BindRuntime.cpp
  native/Module.cpp)
set_target_properties(suffuse-python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(suffuse-python PRIVATE SuffuseCompiler SuffuseRuntime)
suffuse_export_only(suffuse-python C PyInit__native)
target_compile_definitions(suffuse-python PRIVATE SUFFUSE_VERSION="${PROJECT_VERSION}")
if(SKBUILD)
  install(TARGETS suffuse-python LIBRARY DESTINATION suffuse)
endif()
