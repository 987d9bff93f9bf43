
if(TARGET ddpnode::torch)
  ddpnode_add_program(checkpoint_pause SOURCES checkpoint_pause.cpp LINK ddpnode::torch)
endif()
