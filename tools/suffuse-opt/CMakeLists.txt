add_executable(suffuse-opt suffuse-opt.cpp)
target_link_libraries(suffuse-opt PRIVATE SuffuseCompiler)
target_compile_definitions(suffuse-opt PRIVATE SUFFUSE_VERSION="${PROJECT_VERSION}")
suffuse_use_mlir(suffuse-opt)
