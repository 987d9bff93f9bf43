# find_package(ddpnode [COMPONENTS core staging torch nccl]). Without components: all that can be had.

include(${CMAKE_CURRENT_LIST_DIR}/ddpnode-dependencies.cmake)

set(_ddpnode_problem "")
foreach(_ddpnode_component core staging torch nccl) # each needs those before it
  set(ddpnode_${_ddpnode_component}_FOUND FALSE)
  set(_ddpnode_targets ${CMAKE_CURRENT_LIST_DIR}/ddpnode-${_ddpnode_component}-targets.cmake)
  if(NOT _ddpnode_problem AND NOT EXISTS ${_ddpnode_targets})
    set(_ddpnode_problem "ddpnode was installed without ${_ddpnode_component}.")
  endif()
  if(NOT _ddpnode_problem)
    ddpnode_find_dependencies(${_ddpnode_component} _ddpnode_problem)
  endif()
  if(NOT _ddpnode_problem)
    include(${_ddpnode_targets})
    set(ddpnode_${_ddpnode_component}_FOUND TRUE)
  elseif(ddpnode_FIND_REQUIRED_${_ddpnode_component} OR _ddpnode_component STREQUAL "core")
    set(ddpnode_FOUND FALSE)
    set(ddpnode_NOT_FOUND_MESSAGE "${_ddpnode_problem}")
    return()
  endif()
endforeach()
