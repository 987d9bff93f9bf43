ddpnode_add_program(topology SOURCES topology.cpp LINK ddpnode::core)
