find_package(CLI11 QUIET)
if(NOT CLI11_FOUND)
  message(FATAL_ERROR "The ddpnode command needs CLI11, which was not found: install libcli11-dev (Debian) or cli11 \
(conda-forge), or set DDPNODE_BUILD_COMMAND=OFF.")
endif()

ddpnode_add_program(ddpnode_command SOURCES main.cpp quick_start.cpp LINK ddpnode::staging CLI11::CLI11)
target_compile_definitions(ddpnode_command PRIVATE DDPNODE_VERSION="${PROJECT_VERSION}")
set_target_properties(ddpnode_command PROPERTIES
  OUTPUT_NAME ddpnode RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin INSTALL_RPATH_USE_LINK_PATH ON)
