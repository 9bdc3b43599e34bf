# The libraries that users link. They are shared, so that users need none of our dependencies'
# headers or CMake files.
function(suffuse_public_library name file)
  set(target SuffusePublic${name})
  add_library(${target} SHARED C${name}.cpp)
  add_library(Suffuse::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME ${file}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_libraries(${target} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,Suffuse${name}>)
  # What the headers in include/ declare.
  suffuse_export_only(${target}
    C suffuse[A-Z]*
    CXX suffuse::compile* suffuse::printAfter* suffuse::runtime::findLaunch*
        suffuse::runtime::Job::* suffuse::runtime::Port::* suffuse::runtime::Program::*
        suffuse::runtime::Session::*
        typeinfo?for?suffuse::*Error typeinfo?name?for?suffuse::*Error)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  install(TARGETS ${target} EXPORT Suffuse)
endfunction()

suffuse_public_library(Runtime suffuse-runtime)
if(SUFFUSE_BUILD_COMPILER)
  suffuse_public_library(Compiler suffuse-compiler)
  # The runtime has the functions that read the C API's errors.
  target_link_libraries(SuffusePublicCompiler INTERFACE SuffusePublicRuntime)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(SuffuseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/Suffuse)
install(EXPORT Suffuse FILE SuffuseConfig.cmake NAMESPACE Suffuse:: DESTINATION ${folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/SuffuseConfigVersion.cmake DESTINATION ${folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
