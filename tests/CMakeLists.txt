# tests/<layer>/ mirrors include/ddpnode/<layer>/. Tests are named <layer>.<name>.
find_package(doctest REQUIRED)
find_package(MPI REQUIRED)
include(support/register.cmake)

foreach(layer base launch comm unpack storage docs)
  add_subdirectory(${layer})
endforeach()
add_subdirectory(packaging EXCLUDE_FROM_ALL)
if(TARGET ddpnode::torch)
  add_subdirectory(tensor)
  add_subdirectory(train)
endif()
add_subdirectory(checkpoint)
