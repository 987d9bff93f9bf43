# The header-only targets ddpnode::core, ::staging, ::torch and ::nccl.

set(DDPNODE_COMPONENTS "")

function(ddpnode_add_component component)
  ddpnode_find_dependencies(${component} problem)
  if(problem)
    message(FATAL_ERROR "${problem}")
  endif()
  add_library(ddpnode_${component} INTERFACE)
  add_library(ddpnode::${component} ALIAS ddpnode_${component})
  set_target_properties(ddpnode_${component} PROPERTIES EXPORT_NAME ${component})
  target_link_libraries(ddpnode_${component} INTERFACE ${ARGN} ddpnode::${component}_dependencies)
  set(DDPNODE_COMPONENTS ${DDPNODE_COMPONENTS} ${component} PARENT_SCOPE)
endfunction()

ddpnode_add_component(core)
target_compile_features(ddpnode_core INTERFACE cxx_std_20)
target_include_directories(ddpnode_core INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

ddpnode_add_component(staging ddpnode::core)

set(torch_problem "")
if(DDPNODE_WITH_TORCH STREQUAL "AUTO")
  ddpnode_find_dependencies(torch torch_problem)
endif()
if(torch_problem)
  message(STATUS "Building without training. ${torch_problem}")
elseif(DDPNODE_WITH_TORCH)
  ddpnode_add_component(torch ddpnode::staging)
endif()

if(DDPNODE_WITH_NCCL)
  if(NOT TARGET ddpnode::torch)
    message(FATAL_ERROR "DDPNODE_WITH_NCCL needs LibTorch and DDPNODE_WITH_TORCH.")
  endif()
  ddpnode_add_component(nccl ddpnode::torch)
endif()
