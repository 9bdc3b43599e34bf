find_package(nlohmann_json REQUIRED)

add_library(SuffuseReport STATIC Explain.cpp Report.cpp)
target_link_libraries(SuffuseReport PUBLIC SuffuseBundle PRIVATE nlohmann_json::nlohmann_json)
