add_executable(suffuse-opt suffuse-opt.cpp)
target_link_libraries(suffuse-opt PRIVATE SuffuseCompiler)
suffuse_use_mlir(suffuse-opt)
