# Configured by ./dev hygiene. headers.py takes its compile command from here, and builds two_units.
cmake_minimum_required(VERSION 3.25)
project(hygiene C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
add_subdirectory(${root} ddpnode)
set_target_properties(ddpnode_core PROPERTIES SYSTEM OFF) # here our headers' warnings count

# headers.py fills all_headers.cpp. Its object file, linked twice, stands for two translation units.
file(TOUCH ${PROJECT_BINARY_DIR}/all_headers.cpp)
file(WRITE ${PROJECT_BINARY_DIR}/main.cpp "int main() {}\n")
add_library(all_headers OBJECT ${PROJECT_BINARY_DIR}/all_headers.cpp)
target_compile_options(all_headers PRIVATE -Wall -Wextra -Wpedantic -Werror)
set_target_properties(all_headers PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
foreach(component staging torch nccl)
  if(TARGET ddpnode::${component})
    target_link_libraries(all_headers PUBLIC ddpnode::${component})
  endif()
endforeach()

add_custom_command(OUTPUT second_unit.o COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:all_headers> second_unit.o
  DEPENDS all_headers $<TARGET_OBJECTS:all_headers>)
add_executable(two_units ${PROJECT_BINARY_DIR}/main.cpp ${PROJECT_BINARY_DIR}/second_unit.o)
target_link_libraries(two_units PRIVATE all_headers)
