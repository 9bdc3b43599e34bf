find_package(nlohmann_json REQUIRED)
find_program(FLATC flatc REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_custom_command(
  OUTPUT Bundle_generated.h
  COMMAND ${FLATC} --cpp --gen-object-api --scoped-enums
          -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/Bundle.fbs
  DEPENDS Bundle.fbs)
add_custom_target(SuffuseSchema DEPENDS Bundle_generated.h)

add_library(SuffuseBundle STATIC
  Explain.cpp
  FileNames.cpp Files.cpp
  Format.cpp
  Processor.cpp
  Report.cpp
  Schema.cpp
  Shard.cpp Sharding.cpp Traffic.cpp
  Units.cpp
  Validate.cpp)
add_dependencies(SuffuseBundle SuffuseSchema)
suffuse_precompile_standard(SuffuseBundle <flatbuffers/flatbuffers.h>)
target_link_libraries(SuffuseBundle
  PUBLIC fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json ${XXHASH_LIBRARY})
if(SUFFUSE_SANITIZE)
  # FlatBuffers' verifier accepts a vector of int64 at any multiple of 4, which x86-64 and AArch64
  # load correctly.
  set_source_files_properties(Format.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=alignment)
endif()
