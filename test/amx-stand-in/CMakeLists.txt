add_library(AmxStandIn MODULE Tiles.cpp Traps.cpp)
set_target_properties(AmxStandIn PROPERTIES
  OUTPUT_NAME amx-stand-in LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(AmxStandIn PRIVATE ${CMAKE_DL_LIBS})
# oneDNN asks for the processor as it is loaded.
target_link_options(AmxStandIn PRIVATE LINKER:-z,initfirst)
