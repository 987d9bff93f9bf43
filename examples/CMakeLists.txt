ddpnode_add_program(topology SOURCES topology.cpp LINK ddpnode::core)
ddpnode_add_program(save_results SOURCES save_results.cpp LINK ddpnode::staging)
ddpnode_add_program(stage_dataset SOURCES stage_dataset.cpp LINK ddpnode::staging)
