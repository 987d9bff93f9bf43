ddpnode_add_test(stage_out SOURCES stage_out.cpp LINK ddpnode::staging)
ddpnode_add_script_test(stage_out_faults.sh)
