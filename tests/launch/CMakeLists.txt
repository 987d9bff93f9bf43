ddpnode_add_test(launch SOURCES launch.cpp LINK ddpnode::core)
ddpnode_add_program(launch_scenarios SOURCES scenarios.cpp LINK ddpnode::core)
target_compile_options(test_launch PRIVATE -O0)
target_compile_options(launch_scenarios PRIVATE -O0)
ddpnode_add_script_test(run_local.sh)
ddpnode_add_script_test(run_slurm.sh)
ddpnode_add_script_test(run_lsf.sh)
ddpnode_add_script_test(doctor.sh)
ddpnode_add_script_test(job_scripts.sh)
if(TARGET train_fashion)
  ddpnode_add_script_test(training.sh)
endif()

# Of the stacks, only conda-forge's has Python's torch.
execute_process(COMMAND python3 -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
  RESULT_VARIABLE no_python_torch OUTPUT_QUIET ERROR_QUIET)
if(NOT no_python_torch)
  ddpnode_add_script_test(python.sh)
endif()
