# One libFuzzer target for each reader of ours. scripts/fuzz runs them.

# Not -fsanitize=fuzzer-no-link, which the precompiled header would have to share.
foreach(library IN ITEMS Bundle Runtime GraphDialect SamplerDialect DistDialect Expand Compiler)
  target_compile_options(Suffuse${library} PRIVATE
    -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
endforeach()

foreach(reader IN ITEMS Bundle Ir Npy Safetensors Units)
  string(TOLOWER fuzz-${reader} target)
  add_executable(${target} Fuzz${reader}.cpp)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
  # libFuzzer links the C++ library first, which a shared sanitizer runtime refuses.
  target_link_options(${target} PRIVATE -fsanitize=fuzzer -static-libsan)
  target_link_libraries(${target} PRIVATE SuffuseRuntime)
endforeach()
target_link_libraries(fuzz-ir PRIVATE SuffuseCompiler)
