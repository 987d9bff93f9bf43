# The header-only targets. Each needs the one before it, and its own dependencies, which components.cmake finds for
# this build and ddpnode-config.cmake for a user of the installed package.

block()
  set(previous "")
  foreach(component core staging torch nccl)
    add_library(ddpnode_${component} INTERFACE)
    set_target_properties(ddpnode_${component} PROPERTIES EXPORT_NAME ${component})
    target_link_libraries(ddpnode_${component} INTERFACE ${previous} ddpnode::${component}_dependencies)
    set(previous ddpnode_${component})
  endforeach()
endblock()

target_compile_features(ddpnode_core INTERFACE cxx_std_20)
target_include_directories(ddpnode_core INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# As when installed, a user's warning flags do not apply to our headers.
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(ddpnode_core PROPERTIES SYSTEM ON)
endif()
