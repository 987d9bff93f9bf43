# `./dev bench` builds the target "benchmarks".
add_custom_target(benchmarks)
add_dependencies(benchmarks ddpnode_command)
if(TARGET ddpnode::torch)
  foreach(program checkpoint_pause ddp_step)
    ddpnode_add_program(${program} SOURCES ${program}.cpp LINK ddpnode::torch)
    add_dependencies(benchmarks ${program})
  endforeach()
endif()
