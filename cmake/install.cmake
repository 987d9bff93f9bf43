# Install rules: headers, the package config and the command.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(config_folder ${CMAKE_INSTALL_DATADIR}/cmake/ddpnode)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ddpnode TYPE INCLUDE)
target_include_directories(ddpnode_core INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# One file per component, so that a user of staging alone needs no LibTorch. All are installed, whatever this build
# has found: it is the user's project that finds the dependencies.
foreach(component core staging torch nccl)
  install(TARGETS ddpnode_${component} EXPORT ddpnode-${component}-targets)
  install(EXPORT ddpnode-${component}-targets NAMESPACE ddpnode:: DESTINATION ${config_folder})
endforeach()

write_basic_package_version_file(${PROJECT_BINARY_DIR}/ddpnode-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES
  ${PROJECT_SOURCE_DIR}/cmake/ddpnode-config.cmake
  ${PROJECT_SOURCE_DIR}/cmake/ddpnode-dependencies.cmake
  ${PROJECT_BINARY_DIR}/ddpnode-config-version.cmake
  DESTINATION ${config_folder})

if(DDPNODE_BUILD_COMMAND AND TARGET ddpnode_command)
  install(TARGETS ddpnode_command)
endif()
