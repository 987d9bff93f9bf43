
if(TARGET ddpnode::torch)
  ddpnode_add_program(checkpoint_pause SOURCES checkpoint_pause.cpp LINK ddpnode::torch)
  ddpnode_add_program(ddp_step SOURCES ddp_step.cpp LINK ddpnode::torch)
endif()
