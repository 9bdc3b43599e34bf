add_subdirectory(unit)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()
