# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where Suffuse is installed>
cmake_minimum_required(VERSION 3.25)
project(Embed LANGUAGES C CXX)

find_package(Suffuse 0.1 REQUIRED)

add_executable(embed-cpp embed.cpp)
target_link_libraries(embed-cpp PRIVATE Suffuse::Compiler Suffuse::Runtime)

add_executable(embed-c embed.c)
target_link_libraries(embed-c PRIVATE Suffuse::Compiler Suffuse::Runtime)
