# The *_cases.hpp are parts of loop/trainer.cpp.
ddpnode_add_test_program(checkpoint_scenarios SOURCES checkpoint_scenarios.cpp LINK ddpnode::torch)
ddpnode_add_script_test(versions.sh)

if(NOT no_python_torch)
  ddpnode_add_script_test(python_weights.py)
endif()
