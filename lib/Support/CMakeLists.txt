add_library(SuffuseSupport STATIC FileNames.cpp Files.cpp Units.cpp)
target_link_libraries(SuffuseSupport PUBLIC fmt::fmt)
