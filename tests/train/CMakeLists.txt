# Without optimisation these build in half the time. The precompiled header does not fit then.
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
add_compile_options(-O0)
ddpnode_add_test(trainer SOURCES trainer.cpp LINK ddpnode::torch RANKS 1 3)
ddpnode_add_program(checkpoint_scenarios SOURCES checkpoint_scenarios.cpp LINK ddpnode::torch)

foreach(script fashion resume stalls damage requeue_slurm requeue_lsf version_1)
  ddpnode_add_script_test(${script}.sh)
endforeach()
ddpnode_add_script_test(kills.sh SLOW TIMEOUT 600)

execute_process(COMMAND python3 -c "import safetensors, torch" RESULT_VARIABLE missing OUTPUT_QUIET ERROR_QUIET)
if(NOT missing)
  ddpnode_add_script_test(python_weights.py)
endif()
