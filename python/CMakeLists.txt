# A wheel is built for the Python that builds it. The ordinary build uses the one
# in .venv or Python_EXECUTABLE, and leaves the modules out if there is none.
if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  set(nanobind_python ${Python_EXECUTABLE})
else()
  set(nanobind_python ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  if(NOT Python_EXECUTABLE)
    set(Python_EXECUTABLE ${nanobind_python})
  endif()
  if(EXISTS ${Python_EXECUTABLE})
    find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  endif()
endif()
if(Python_FOUND)
  execute_process(COMMAND ${nanobind_python} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT SKBUILD AND NOT nanobind_ROOT)
  message(STATUS "No .venv with nanobind and Python's headers: the Python modules are left out")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

add_custom_target(suffuse-python)

# suffuse_python_module(name Library a.cpp ...). In domains of their own, neither module translates
# the other's exceptions.
function(suffuse_python_module name library)
  set(target suffuse-python${name})
  nanobind_add_module(${target} NB_SUPPRESS_WARNINGS NB_DOMAIN suffuse${name} ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${target} PRIVATE ${library})
  suffuse_export_only(${target} C PyInit_${name})
  target_compile_definitions(${target} PRIVATE SUFFUSE_VERSION="${PROJECT_VERSION}")
  add_dependencies(suffuse-python ${target})
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION suffuse)
  endif()
endfunction()

# The runtime's links no LLVM, so that saved programs run where there is none.
suffuse_python_module(_runtime SuffuseRuntime
  native/BindFiles.cpp native/BindInterpreter.cpp native/BindJob.cpp native/BindRelay.cpp
  native/BindRuntime.cpp native/RuntimeModule.cpp)
if(SUFFUSE_BUILD_COMPILER)
  suffuse_python_module(_compiler SuffuseCompiler native/CompilerModule.cpp)
endif()
