# Builds everything with the sanitizers of SUFFUSE_SANITIZE. scripts/sanitize runs the tests.

add_compile_options(-fsanitize=${SUFFUSE_SANITIZE} -fno-sanitize-recover=all
                    -fno-omit-frame-pointer -gline-tables-only)
# Python and the libraries' users must be able to load the sanitizers' runtime themselves.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir
                OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE)
add_link_options(-fsanitize=${SUFFUSE_SANITIZE} -shared-libsan
                 LINKER:-rpath,${resources}/lib/linux)
