find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)

# All but main, so that tests can link it.
add_library(SuffuseRunTool STATIC Options.cpp PortFiles.cpp Preview.cpp Run.cpp
  TensorFiles.cpp)
suffuse_precompile_standard(SuffuseRunTool <flatbuffers/flatbuffers.h>)
target_compile_definitions(SuffuseRunTool PRIVATE SUFFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(SuffuseRunTool
  PUBLIC SuffuseRuntime
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PNG::PNG)

add_executable(suffuse-run suffuse-run.cpp)
target_link_libraries(suffuse-run PRIVATE SuffuseRunTool)
