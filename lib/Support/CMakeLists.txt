add_library(SuffuseSupport STATIC Files.cpp SharedLibrary.cpp Units.cpp)
target_link_libraries(SuffuseSupport PUBLIC fmt::fmt ${CMAKE_DL_LIBS})
