add_library(SuffuseSupport STATIC Files.cpp Units.cpp)
target_link_libraries(SuffuseSupport PUBLIC fmt::fmt)
