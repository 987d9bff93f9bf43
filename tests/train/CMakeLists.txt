ddpnode_add_test(trainer SOURCES trainer.cpp LINK ddpnode::torch RANKS 1 3)
ddpnode_add_test_program(checkpoint_scenarios SOURCES checkpoint_scenarios.cpp LINK ddpnode::torch)

foreach(script fashion hung_log resume stalls damage leftovers requeue_slurm requeue_lsf version_1)
  ddpnode_add_script_test(${script}.sh)
endforeach()
ddpnode_add_script_test(kills.sh SLOW)

if(NOT no_python_torch)
  ddpnode_add_script_test(python_weights.py)
endif()
