ddpnode_add_test(collectives SOURCES collectives.cpp LINK ddpnode::torch RANKS 1 2 3 4)
ddpnode_add_test(ddp SOURCES ddp.cpp LINK ddpnode::torch RANKS 1 2 3 4)
ddpnode_add_program(tensor_scenarios SOURCES scenarios.cpp LINK ddpnode::torch)
ddpnode_add_script_test(hosts.sh)
ddpnode_add_script_test(faults.sh)
ddpnode_add_script_test(huge.sh)
if(TARGET train_resnet)
  ddpnode_add_script_test(resnet.sh)
endif()

# Of the stacks, only conda-forge's has Python's torch.
execute_process(COMMAND python3 -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
  RESULT_VARIABLE no_python_torch OUTPUT_QUIET ERROR_QUIET)
if(NOT no_python_torch)
  ddpnode_add_script_test(python.sh)
endif()

if(TARGET ddpnode::nccl)
  ddpnode_add_program(gpu_check SOURCES gpu_check.cpp LINK ddpnode::nccl test_mpi_main)
  target_compile_definitions(gpu_check PRIVATE WITH_NCCL)
  ddpnode_add_script_test(gpu.sh)
endif()
