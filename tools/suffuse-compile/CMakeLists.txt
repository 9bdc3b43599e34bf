add_executable(suffuse-compile suffuse-compile.cpp)
target_link_libraries(suffuse-compile PRIVATE SuffuseCompiler CLI11::CLI11)
target_compile_definitions(suffuse-compile PRIVATE SUFFUSE_VERSION="${PROJECT_VERSION}")
