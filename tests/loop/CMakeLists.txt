ddpnode_add_test(core_share SOURCES core_share.cpp LINK ddpnode::core)
ddpnode_add_test(time_shares SOURCES time_shares.cpp LINK ddpnode::core)
ddpnode_add_test(trainer SOURCES trainer.cpp LINK ddpnode::torch RANKS 1 3)
set_tests_properties(loop.trainer.3_ranks PROPERTIES TIMEOUT 600) # 25 s alone, but 200 s on two busy cores

foreach(script fashion heal hung_log resume requeue_slurm requeue_lsf slow_steps)
  ddpnode_add_script_test(${script}.sh)
endforeach()

ddpnode_add_script_test(language.sh)
ddpnode_add_script_test(tutorial.sh SLOW)
if(NOT no_python_torch) # that stack also has TensorBoard
  ddpnode_add_test_program(odd_events SOURCES odd_events.cpp LINK ddpnode::core)
  ddpnode_add_script_test(tensorboard.sh)
endif()
