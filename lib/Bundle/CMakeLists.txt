find_program(FLATC flatc REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_custom_command(
  OUTPUT Bundle_generated.h Format1_generated.h
  COMMAND ${FLATC} --cpp --gen-object-api --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/Bundle.fbs ${CMAKE_CURRENT_SOURCE_DIR}/Format1.fbs
  DEPENDS Bundle.fbs Format1.fbs)
add_custom_target(SuffuseSchema DEPENDS Bundle_generated.h Format1_generated.h)

add_library(SuffuseBundle STATIC
  Format.cpp LibraryCalls.cpp Processor.cpp Schema.cpp Upgrade.cpp Validate.cpp)
add_dependencies(SuffuseBundle SuffuseSchema)
suffuse_precompile_standard(SuffuseBundle <flatbuffers/flatbuffers.h>)
target_link_libraries(SuffuseBundle PUBLIC SuffuseSharding PRIVATE ${XXHASH_LIBRARY})
if(SUFFUSE_SANITIZE)
  # FlatBuffers' verifier accepts a vector of int64 at any multiple of 4, which x86-64 and AArch64
  # load correctly.
  set_source_files_properties(Format.cpp Upgrade.cpp
                              PROPERTIES COMPILE_OPTIONS -fno-sanitize=alignment)
endif()
